"""The leased browser: acquired when a call needs it, watched while it lasts, released once."""

import itertools
import json
import math
import os
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents import children, log, state
from mcp_agents.browser import chrome, record
from mcp_agents.browser.downstream import Downstream
from mcp_agents.errors import ToolError
from mcp_agents.settings import Settings
from supervisors import (
    Generation,
    OnDemand,
    OutputTooLarge,
    ProcessTree,
    Supervisor,
    open_companions,
    open_process_tree,
    run_process_tree,
)

UNAVAILABLE, PORT_TAKEN = 69, 75  # These are exit statuses of the lease command.
PORT_ATTEMPTS = 3
RESERVED_SECONDS = 18  # `acquire` may not use these seconds of a call's time.
GRACE_SECONDS = 30  # A stopped `acquire` has this long to close its tunnels.
RELEASE_SECONDS = {"idle": 60, "shutdown": 15}
STATUS_SECONDS = 18
HEARTBEAT_SECONDS = 5
OUTPUT_POLL_SECONDS = 0.05
UNVERIFIED = "GUI not verified"


class Holder(NamedTuple):
    """Who took a lease. It is stored beside the record, for a bridge that finds it abandoned."""

    session: str
    command: list[str]

    def release(self, directory: str, reason: str) -> tuple[list[str], float]:
        """The command that releases the lease in `directory`, and its time limit."""
        program = [sys.executable, "-I", "-S", record.__file__]
        return [*program, directory, self.session, reason, *self.command], RELEASE_SECONDS[reason]


class Lease:
    """One leased Chrome. `generation` is the lease command's name for it, and `life` is ours."""

    def __init__(self, leases: Leases, life: Generation, generation: str, identity: str) -> None:
        self.generation = generation
        self._leases, self._life, self._identity = leases, life, identity
        self._port = leases.downstream.port

    async def verify(self) -> bool:
        """Whether the port still leads to the Chrome that was leased."""
        if self._life.accepting and await chrome.identify(self._port) != self._identity:
            self.lose("another browser, or none, answers on its port")
        return self._life.accepting

    def lose(self, why: str) -> None:
        if self._life.accepting:
            log(f"browser lease lost: {why}")
            self._life.stop()
            self._leases.has_unreported_loss = True
            # The downstream would reconnect by itself, and finish its work in the next browser.
            self._leases.downstream.restart()

    async def watch_socket(self) -> None:
        await chrome.wait_gone(self._port, self._identity)
        self.lose("its connection closed")

    async def poll(self) -> None:
        """A frozen Chrome, or a tunnel that drops all traffic, closes no socket."""
        while True:
            await trio.sleep(HEARTBEAT_SECONDS)
            await self.verify()


class Leases:
    """One lease at a time, on the downstream's port."""

    def __init__(
        self, settings: Settings, timeout: float, supervisor: Supervisor, downstream: Downstream
    ) -> None:
        self.session = str(uuid.uuid4())
        self.downstream = downstream
        self.ready = False
        self.has_unreported_loss = False  # The caller has yet to hear that its pages are gone.
        self._settings, self._supervisor = settings, supervisor
        self._acquire_seconds = timeout - RESERVED_SECONDS
        self._one_at_a_time = trio.Lock()
        idle = settings.browser_idle_timeout or math.inf
        self._shared = OnDemand(supervisor, "browser lease", self._open, idle=idle)
        self._directory = state.provider_root(settings) / "leases"
        self._holder = Holder(self.session, list(settings.browser_lease_command))
        supervisor.spawn("abandoned leases", self._release_abandoned)

    async def _release_abandoned(self) -> None:
        """A lease's lock is free only if its bridge and its keeper were both killed."""
        async with self._one_at_a_time:  # The command may have no second browser to give.
            for stored in self._directory.glob("*/holder"):
                with suppress(OSError, ValueError, TypeError):
                    holder = Holder(*json.loads(stored.read_bytes()))
                    # We run only the command that the user gave us, never one from a file.
                    ours = holder.command == self._holder.command
                    if ours and not state.is_locked(stored.with_name("lock")):
                        log(f"releasing the browser lease of killed session {holder.session}")
                        await _release(holder.release(str(stored.parent), "shutdown"))

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Lease]:
        async with self._shared.use() as lease:
            if isinstance(lease, ToolError):
                raise lease
            yield lease

    async def ask_status(self, lease: Lease) -> None:
        """Give the lease up if its command says that it is gone."""
        arguments = ["status", "--session", self.session, "--generation", lease.generation]
        with trio.move_on_after(STATUS_SECONDS), suppress(OSError, OutputTooLarge):
            argv = [*self._settings.browser_lease_command, *arguments]
            if (await run_process_tree(argv, env=children.environment())).returncode == UNAVAILABLE:
                lease.lose("its command reports that it has ended")

    @asynccontextmanager
    async def _open(self, life: Generation) -> AsyncIterator[Lease | ToolError]:
        """A failure is a value, so that callers hear of it before the slow clean-up."""
        async with self._one_at_a_time, AsyncExitStack() as stack:
            outcome: Lease | ToolError
            try:
                outcome = await self._acquire(life, stack)
            except ToolError as error:
                outcome = error
            except OSError as error:
                outcome = _failed(f"the lease command could not be run ({error})")
            async with open_companions() as nursery:
                if isinstance(outcome, Lease):
                    nursery.start_soon(outcome.watch_socket)
                    nursery.start_soon(outcome.poll)
                    self.ready = True
                    log("browser lease ready")
                else:
                    life.retire()
                try:
                    yield outcome
                finally:
                    self.ready = False

    async def _acquire(self, life: Generation, stack: AsyncExitStack) -> Lease:
        deadline = trio.current_time() + self._acquire_seconds
        for attempt in itertools.count(1):
            tree, directory = await stack.enter_async_context(self._run_acquire())
            status = await self._exit_status(tree, directory, deadline)
            if status != PORT_TAKEN:
                break
            if attempt == PORT_ATTEMPTS:
                raise _failed(
                    f"the lease command found {PORT_ATTEMPTS} ports in a row taken", directory
                )
            await stack.aclose()
            self.downstream.restart(new_port=True)
        if status == UNAVAILABLE:
            raise _unavailable(directory)
        if status:
            raise _failed(f"the lease command's acquire exited with status {status}", directory)
        text, port = record.read(directory, "stdout"), self.downstream.port
        if fault := record.fault(text, port):
            raise _failed(f"the lease command's record {fault}", directory)
        if not (identity := await chrome.identify(port)):
            raise _failed(f"no Chrome answers on port {port}, which acquire reported as ready")
        return Lease(self, life, record.generation_in(text), identity)

    async def _exit_status(self, tree: ProcessTree, directory: str, deadline: float) -> int:
        while trio.current_time() < deadline:
            status = None
            with trio.move_on_after(OUTPUT_POLL_SECONDS):
                status = await tree.wait()
            sizes = (os.path.getsize(f"{directory}/{name}") for name in record.STREAMS)
            if max(sizes) > record.MAX_BYTES:
                raise _failed("the lease command printed more than 10 MiB")
            if status is not None:
                return status
        limit = f"{self._acquire_seconds:g} s (--timeout less {RESERVED_SECONDS})"
        raise _failed(f"acquire took over {limit} and was stopped", directory)

    @asynccontextmanager
    async def _run_acquire(self) -> AsyncIterator[tuple[ProcessTree, str]]:
        """What `acquire` leaves running lives until the block ends, and `release` has run."""
        settings, env = self._settings, children.environment()
        command = settings.browser_lease_command
        argv = [*command, "acquire", "--session", self.session]
        argv += ["--local-cdp-port", str(self.downstream.port)]
        argv += ["--viewport", settings.browser_viewport]
        if settings.browser_app_port:
            argv += ["--app-port", str(settings.browser_app_port)]
        directory = tempfile.mkdtemp(dir=state.private_dir(self._directory))
        for name in record.STREAMS:
            state.write_atomically(Path(directory, name), b"")
        lock = await state.wait_lock(Path(directory, "lock"))
        release = partial(self._holder.release, directory)
        tree, reason = None, "shutdown"
        try:
            state.write_atomically(Path(directory, "holder"), json.dumps(self._holder).encode())
            async with open_process_tree(
                record.capturing(directory, argv),
                env=env,
                grace=GRACE_SECONDS,
                locks=[lock],
                linger=True,
                farewell=release(reason),
            ) as tree:
                try:
                    yield tree, directory
                finally:
                    if not self._supervisor.closing:
                        reason = "idle"
                        with trio.CancelScope(shield=True):
                            await tree.set_farewell(*release(reason))
        finally:
            os.close(lock)
            status = tree.farewell_status if tree else None
            if os.path.isdir(directory):  # The keeper was killed, or never got its orders.
                status = await _release(release(reason))
            if status != 0:
                outcome = "did not finish" if status is None else f"exited with status {status}"
                log(f"WARNING: the lease command's release {outcome}; the browser may be running")


async def _release(command: tuple[list[str], float]) -> int | None:
    """Run the release, and return its exit status.

    It is the farewell of an empty process, so that it runs to its end even if the bridge dies.
    """
    with trio.CancelScope(shield=True):
        env = children.environment()
        async with open_process_tree(["/bin/sh", "-c", ":"], env=env, farewell=command) as tree:
            pass
    return tree.farewell_status


def _stderr_tail(directory: str | None) -> str:
    text = children.printable(record.read(directory, "stderr")).strip() if directory else ""
    return f"\n{text[-2000:]}" if text else ""


def _failed(problem: str, directory: str | None = None) -> ToolError:
    message = f"{UNVERIFIED} — {problem}; check --browser_lease_command, then call again"
    return ToolError(
        "browser_provisioning_failed", message + _stderr_tail(directory), failClosed=True
    )


def _unavailable(directory: str) -> ToolError:
    """The error for an `acquire` that had no browser. Two of its reasons have their own codes."""
    output = "\n".join(record.read(directory, name) for name in record.STREAMS)
    for line in children.printable(output).split("\n"):
        words = line.lower()
        if UNVERIFIED.lower() not in words:
            continue
        if "dev server not reachable" in words:
            return ToolError("browser_dev_server_unreachable", line[:2000])
        if "minio" in words and ("not reachable" in words or "unreachable" in words):
            return ToolError("browser_minio_unreachable", line[:2000])
    message = f"{UNVERIFIED} — no browser box available; say so, or try again later"
    return ToolError("browser_unavailable", message + _stderr_tail(directory), failClosed=True)
