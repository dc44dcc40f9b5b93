"""One `codex mcp-server` and the one thread that it holds.

Threads do not share a server, because this protocol cannot stop a turn's commands: an interrupt
leaves them running. Only the end of the process tree does, and that must cost no other thread.
"""

import math
import shutil
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import trio

from mcp_agents import __version__, children, jsonl, jsonrpc, state
from mcp_agents.agents.api import Context
from mcp_agents.agents.codex import launch, left_out, loading, login, policy, tools
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import (
    content_of,
    guard_files,
    identity_of,
    scratch_root,
    update_links,
)
from mcp_agents.agents.events import Configured
from mcp_agents.errors import state_unavailable
from supervisors import Child, ProcessTree, Supervisor, open_companions, open_process_tree

REMOVAL_SECONDS = 5
DRAIN_SECONDS = 0.2
# The user's own Codex rewrites these all the time, and they do not concern a running thread.
BOOKKEEPING = ("projects", "notice", "tui")


def _fingerprint(plan: loading.Plan) -> object:
    """A value that changes with each setting or restriction that a thread keeps from its start."""
    user = plan.user
    folders = [user.home, *(folder / ".codex" for folder in user.folders)]
    guards = [content_of(file) for folder in folders for file in guard_files(folder)]
    settings = {key: value for key, value in user.raw.items() if key not in BOOKKEEPING}
    return plan.overrides, settings, user.trust, guards, login.account_of(user)


class Server:
    """Once started, it lives until it is stopped, it dies or the agent is closed."""

    # `start` sets these two.
    plan: loading.Plan
    _tree: ProcessTree

    def __init__(self, context: Context, sandbox: str) -> None:
        self.thread_id = ""
        self.configured = Configured()
        self.login: int | None = None
        self.peer = jsonrpc.Peer(jsonrpc="2.0")  # It is closed as soon as the server is useless.
        # None stands for the answer to a call, which must not overtake the events before it.
        self.to_inbox, self.inbox = trio.open_memory_channel[jsonrpc.Frame | None](math.inf)
        self._context = context
        self._fingerprint: object = None
        self._program: Path | None = None
        self._program_identity: object = None
        self._task: Child | None = None
        self._stderr = children.Stderr(launch.origin_only)
        self._start_error: OSError | None = None
        has_temp = policy.gets_temp_folder(sandbox)
        try:
            self._store = context.presence.make_scratch(context.state_dir / "homes").resolve()
            self._scratch = context.presence.make_scratch(scratch_root())
            self.tools = state.private_dir(self._scratch / "bin")
            self.temp = state.private_dir(self._scratch / "tmp") if has_temp else None
        except OSError as error:
            raise state_unavailable("codex", error) from None
        self.home = self._store / "home"

    async def start(self, supervisor: Supervisor, plan: loading.Plan) -> None:
        self.plan, user = plan, plan.user
        self.login, self._fingerprint = login.fingerprint(user), _fingerprint(plan)
        overrides = launch.as_arguments(left_out.for_server(user, self.home))
        try:
            update_links(self.home, user)
            self._task = supervisor.spawn("mcp-server", self._run, overrides)
            await self._shake_hands()
            self._program = tools.fill(self.tools, self.home, launch.OLDEST)
        except OSError as error:
            raise state_unavailable("codex", error) from None
        self._program_identity = identity_of(self._program)

    def can_serve(self, plan: loading.Plan) -> bool:
        """Codex runs its own program as its sandbox, so it also breaks when that is replaced."""
        is_intact = identity_of(self._program) == self._program_identity
        return is_intact and _fingerprint(plan) == self._fingerprint

    async def end_commands(self) -> None:
        """Kill what a completed turn has left running. The server has no other thread."""
        with trio.CancelScope(shield=True):
            async with self._tree.open_share("CODEX_THREAD_ID", self.thread_id):
                pass

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def stop(self) -> None:
        self.cancel()
        with trio.CancelScope(shield=True):
            if self._task:
                await self._task.wait()
            await self._remove_folders()

    async def _remove_folders(self) -> None:
        with trio.CancelScope(shield=True):
            for folder in (self._store, self._scratch):
                await trio.to_thread.run_sync(partial(shutil.rmtree, folder, ignore_errors=True))

    async def _run(self, overrides: list[str]) -> None:
        removal = ["/bin/rm", "-rf", str(self._store), str(self._scratch)]
        try:
            async with (
                open_process_tree(
                    ["codex", "mcp-server", *overrides],
                    cwd=self._context.root,
                    env=launch.environment(self.plan.user, self.home, self.tools),
                    grace=launch.GRACE,
                    locks=[self._context.presence.lock],
                    linger=True,
                    farewell=(removal, REMOVAL_SECONDS),  # It runs even if the bridge is killed.
                ) as tree,
                open_companions() as nursery,
            ):
                self._tree = tree
                nursery.start_soon(self.peer.outbox.drain, tree.stdin)
                nursery.start_soon(self._stderr.drain, tree.stderr, "codex")
                nursery.start_soon(_limit_drain, tree, nursery.cancel_scope)
                with closing(self.peer), suppress(ValueError):
                    await self.peer.read(tree.stdout, self.to_inbox.send_nowait, _skip)
        except OSError as error:
            self._start_error = error
        finally:
            self.peer.close()
            await self._remove_folders()

    async def _shake_hands(self) -> None:
        client = {"name": "mcp-agents", "version": __version__}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        try:
            with trio.fail_after(self._context.settings.init_timeout):
                await self.peer.request("initialize", hello)[1].result()
        except jsonrpc.Closed, jsonrpc.Refused, trio.TooSlowError:
            if self._start_error:
                raise launch.cannot_start(self._start_error) from None
            said = launch.last_error(self._stderr) or "it gave no reason"
            problem = f"`codex mcp-server` did not start ({said})"
            raise unavailable(f"{problem}; check that it runs, or use --provider codex") from None
        self.peer.send(method="notifications/initialized")


def _skip(line: jsonl.Oversized) -> None:
    """An oversized event can be done without. An oversized answer fails its call in the peer."""


async def _limit_drain(tree: ProcessTree, reading: trio.CancelScope) -> None:
    """Stop reading soon after the server's exit, as a child of its may keep the pipe open."""
    await tree.wait()
    await trio.sleep(DRAIN_SECONDS)
    reading.cancel()
