"""Starts an ACP agent for one turn, in the kernel's sandbox.

ACP's modes are only requests. So the CLI is left with tools that read, and the sandbox keeps it
from writing and from all that the terms hide, except for its own login.
"""

import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from mcp_agents import children, presence, state
from mcp_agents.agents.acp.launch import ROWS, Launch, holds_secret
from mcp_agents.agents.acp.thread import AcpThread
from mcp_agents.agents.acp.turn import Update
from mcp_agents.agents.acp.user import lookup
from mcp_agents.agents.api import (
    Agent,
    Choice,
    Context,
    Driver,
    Host,
    Inspection,
    Origin,
    Resume,
    Thread,
)
from mcp_agents.agents.events import Event
from mcp_agents.agents.os_sandbox import open_sandbox
from mcp_agents.agents.program import open_cli
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from supervisors import open_companions

START_TIMEOUT = 120
MAX_PATH = 1024
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")


class AcpAgent(Agent):
    def __init__(self, context: Context, driver: Driver) -> None:
        self._context, self._driver, self._row = context, driver, ROWS[driver.name]

    @asynccontextmanager
    async def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[Thread]:
        thread_id = origin.thread_id if isinstance(origin, Resume) else None
        async with self._open(terms, choice, thread_id, host.emit) as (thread, _):
            if not thread_id:
                await host.bind(thread.id, choice)
            yield thread

    async def inspect(self, terms: Terms, choice: Choice) -> Inspection:
        async with self._open(terms, choice, None, lambda event: None) as (thread, launch):
            model, effort = thread.configured.model, thread.configured.effort
        return Inspection(
            model=model, effort=effort, account=launch.account, left_out=launch.left_out
        )

    @asynccontextmanager
    async def _open(
        self, terms: Terms, choice: Choice, thread_id: str | None, emit: Callable[[Event], None]
    ) -> AsyncIterator[tuple[AcpThread, Launch]]:
        driver, unavailable = self._driver, self._driver.code("unavailable")
        install = f"install it with `npm install -g {self._row.package}`"
        # The CLI runs git and ripgrep with its login at hand, so no turn may have planted them.
        path = os.pathsep.join(children.trusted_path(terms.top, terms.project))
        if not (program := shutil.which(driver.program, path=path)):
            problem = f"`{driver.program}` is not on the bridge's PATH, outside the project"
            raise ToolError(unavailable, f"{problem}; {install}")
        async with AsyncExitStack() as stack:
            scratch = self._context.presence.make_scratch(self._context.state_dir / "scratch")
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            launch = await trio.to_thread.run_sync(self._prepare, terms, choice, scratch)
            # Nothing needs a guard, as no project is writable.
            unseen = [*terms.hidden, *launch.hidden]
            sandbox = open_sandbox(
                [program, *launch.arguments],
                replace(terms, hidden=unseen, guarded_names=(), guarded_paths=()),
                writable=[*launch.writable, scratch],
                readable=launch.readable,
                stand_in=scratch / "denied",
                network=True,
                unavailable=driver.code("sandbox_unavailable"),
            )
            own = {*launch.own_variables, *driver.restrictions(()).secret_variables}
            hidden = set(terms.hidden_variables) - own
            env = children.environment() | launch.env
            env = {name: value for name, value in env.items() if name not in hidden}
            env |= {"PATH": path, "TMPDIR": str(scratch), "PWD": str(terms.cwd)}
            argv = await stack.enter_async_context(sandbox)
            cli = await stack.enter_async_context(
                open_cli(
                    self._context,
                    argv,
                    cwd=terms.cwd,
                    env=env,
                    unavailable=unavailable,
                    install=install,
                )
            )
            gate = partial(may_run, terms, [*launch.writable, *launch.readable])
            thread = AcpThread(cli, driver, self._row, terms, emit, gate)
            nursery = await stack.enter_async_context(open_companions())
            nursery.start_soon(thread.listen)
            with trio.move_on_after(START_TIMEOUT) as starting:
                await thread.start(thread_id, launch.options)
            if starting.cancelled_caught:
                problem = f"{driver.label} did not start in {START_TIMEOUT} s"
                raise ToolError(
                    unavailable, f"{problem}; check that `{driver.program}` works alone"
                )
            yield thread, launch

    def _prepare(self, terms: Terms, choice: Choice, scratch: Path) -> Launch:
        presence.sweep(scratch.parent)
        # One file that cannot be opened would fail the whole of a search by Gemini CLI.
        (scratch / "denied").write_text("[This file is hidden from you.]\n")
        try:
            launch = self._row.prepare(terms, choice, scratch)
        except (TypeError, AttributeError, KeyError, re.error) as error:
            problem = f"a value in your {self._driver.label} settings is malformed ({error})"
            code = self._driver.code("settings_unsupported")
            raise ToolError(code, f"{problem}; repair it") from error
        for folder in launch.writable:
            state.private_dir(folder)
        return launch


def may_run(terms: Terms, own: list[Path], call: Update) -> bool:
    """Whether one of opencode's reads or searches stays in the checkout, and off `own` secrets."""
    named = lookup(call.raw_input, "filePath" if call.kind == "read" else "path") or "."
    if not isinstance(named, str) or "\0" in named or len(named) > MAX_PATH:
        return False
    # opencode drops `..` before it follows links for some paths, and afterwards for others.
    for path in {terms.cwd / named, Path(os.path.normpath(terms.cwd / named))}:
        real = Path(os.path.realpath(path))
        if call.kind == "read":
            # With a file it also loads the instructions in the folders between it and `cwd`.
            folders = [each for each in path.parents if str(each).startswith(str(terms.cwd))]
            folders = [each for each in folders if each != terms.cwd]
            beside = [folder / name for folder in folders for name in INSTRUCTION_FILES]
            touched = [path, *filter(os.path.islink, beside)]
        else:
            touched = [path]
            # Asked to search one file, it searches that file's folder.
            if holds_secret(real if os.path.isdir(real) else real.parent, terms, own):
                return False
        for each in touched:
            is_inside = Path(os.path.realpath(each)).is_relative_to(terms.top)
            if not (is_inside and terms.may_read(each)) or _leads_through_proc(each):
                return False
    return True


def _leads_through_proc(path: Path) -> bool:
    """There, a link such as `/proc/self/cwd` leads elsewhere for the CLI than it does for us."""
    waiting, followed = [path], set()
    while waiting:
        current = waiting.pop()
        for link in filter(os.path.islink, (current, *current.parents)):
            place = Path(os.path.realpath(link.parent), link.name)
            if place.is_relative_to("/proc"):
                return True
            if place not in followed:
                followed.add(place)
                waiting.append(place.parent / os.readlink(place))
    return False
