"""The contenders: our installed release, the peers, and Codex with no bridge at all."""

import itertools
import json
import subprocess
from contextlib import asynccontextmanager

import msgspec
import trio

from mcp_agents.providers.codex.home import override
from mcp_agents.providers.codex.launch import FEATURES_OFF
from tests.support import fake_agy
from tests.support.client import open_stdio
from tests.support.daemon import open_daemon
from tests.support.world import REPOSITORY, installed

RELEASE = REPOSITORY / ".tools/mcp-agents/bin"
SWARM, NODE_PEER = "codex-mcp-swarm-1.11.1", "codex-mcp-server-1.4.10"
PEERS = "codex-mcp-swarm", "codex-mcp-server"
PROVIDERS = "codex", "claude", "gemini"
CONFIG = "client/.mcp.json"  # In the project, a delegated Claude would start them all.
ERAS = "modern", "legacy"
DIRECT = {"profile": "direct, same profile", "plain": "direct, plain read-only sandbox"}


def equip(world):
    """Put every server on the user's PATH and in an .mcp.json."""
    world.link("mcp-agents", RELEASE / "mcp-agents")
    world.link("codex-mcp-swarm", REPOSITORY / ".tools" / SWARM / "bin/codex-mcp-swarm")
    world.link("codex-mcp-server", installed(NODE_PEER))
    fake_agy.install(world)
    for name in ("LOG", "TASK_DIR", "WORKTREE_DIR"):  # They default to /tmp.
        world.env[f"CODEX_SWARM_{name}"] = str(world.root / f"swarm-{name.lower()}")
    ours = (*PROVIDERS, "codex-legacy", "browser")
    entries = {name: {"command": "mcp-agents", "args": ["--provider", name]} for name in ours}
    entries["browser"]["args"] += ["--browser_lease_command", "lease"]
    entries |= {name: {"command": name, "args": []} for name in PEERS}
    (world.root / CONFIG).parent.mkdir()
    (world.root / CONFIG).write_text(json.dumps({"mcpServers": entries}))


def launch(world, name, cwd=None, **options):
    """A server of .mcp.json on stdio, with its client."""
    entry = json.loads((world.root / CONFIG).read_text())["mcpServers"][name]
    argv = [entry["command"], *entry["args"]]
    return open_stdio(argv, world.env, cwd or world.project, **options)


def daemon(world, provider, program=RELEASE / "mcp-agents"):
    return open_daemon(world, "--provider", provider, program=program)


class Direct:
    """The least that gets a read-only answer out of Codex's App Server."""

    def __init__(self, process, policy):
        self._process, self._policy = process, policy
        self._ids, self._unread = itertools.count(), bytearray()

    async def send(self, **frame):
        await self._process.stdin.send_all(msgspec.json.encode(frame) + b"\n")

    async def _receive(self):
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            self._unread += (chunk := await self._process.stdout.receive_some())
            assert chunk, "Codex exited"
        frame = msgspec.json.decode(self._unread[:end])
        del self._unread[: end + 1]
        assert "error" not in frame, frame
        return frame

    async def request(self, method, **params):
        await self.send(id=(request_id := next(self._ids)), method=method, params=params)
        while (frame := await self._receive()).get("id") != request_id:
            pass
        return frame["result"]

    async def start_thread(self, cwd):
        reply = await self.request("thread/start", cwd=cwd, approvalPolicy="never", **self._policy)
        return reply["thread"]["id"]

    async def ask(self, thread_id, prompt):
        params = {"threadId": thread_id, "input": [{"type": "text", "text": prompt}]}
        await self.send(id=next(self._ids), method="turn/start", params=params)
        answer = None
        while (frame := await self._receive()).get("method") != "turn/completed":
            if frame.get("method") == "item/completed":
                answer = frame["params"]["item"].get("text")
        return answer


@asynccontextmanager
async def open_direct(world, kind):
    """Both kinds have the bridge's features turned off. Only `profile` hides the state from it."""
    settings = {f"features.{name}": False for name in (*FEATURES_OFF, "multi_agent")}
    settings |= {"agents.enabled": False, "thread_unload_delay_secs": 1}
    policy = {"sandbox": "read-only"}
    if kind == "profile":
        world.state.mkdir(0o700, parents=True, exist_ok=True)
        profile = {"extends": ":read-only", "filesystem": {str(world.state): "deny"}}
        settings |= {"default_permissions": "hiding", "permissions.hiding": profile}
        policy = {"permissions": "hiding"}
    flags = [word for setting in settings.items() for word in override(*setting)]
    process = await trio.lowlevel.open_process(
        ["codex", "app-server", "--stdio", *flags],
        cwd=world.project,
        env=world.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        direct, info = Direct(process, policy), {"name": "direct", "version": "1"}
        await direct.request("initialize", clientInfo=info, capabilities={"experimentalApi": True})
        await direct.send(method="initialized")
        yield direct
    finally:
        with trio.move_on_after(10, shield=True):
            await process.stdin.aclose()
            async for _ in process.stdout:
                pass
            await process.wait()
