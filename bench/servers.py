"""The contenders: our installed release, and the peers."""

import json

from tests.support import fake_agy
from tests.support.client import open_stdio
from tests.support.codex import trust
from tests.support.daemon import open_daemon
from tests.support.world import REPOSITORY, installed

RELEASE = REPOSITORY / ".tools/mcp-agents/bin"
SWARM, NODE_PEER = "codex-mcp-swarm-1.11.1", "codex-mcp-server-1.4.10"
FASTEST_PEER = "codex-mcp-swarm"
PEERS = FASTEST_PEER, "codex-mcp-server"
PROVIDERS = "codex", "claude", "gemini"
CONFIG = "client/.mcp.json"  # In the project, a delegated Claude would start them all.
ERAS = "modern", "legacy"


def equip(world):
    """Put every server on the user's PATH and in an .mcp.json, and trust the project."""
    world.configure_codex(tables=trust(world))
    world.link("mcp-agents", RELEASE / "mcp-agents")
    world.link("codex-mcp-swarm", REPOSITORY / ".tools" / SWARM / "bin/codex-mcp-swarm")
    world.link("codex-mcp-server", installed(NODE_PEER))
    fake_agy.install(world)
    for name in ("LOG", "TASK_DIR", "WORKTREE_DIR"):  # They default to /tmp.
        world.env[f"CODEX_SWARM_{name}"] = str(world.root / f"swarm-{name.lower()}")
    ours = (*PROVIDERS, "gemini-cli", "opencode", "codex-legacy", "browser")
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
