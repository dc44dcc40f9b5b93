"""Starts an ACP agent for one turn, in the kernel's sandbox.

ACP's modes are only requests. So the CLI is left with tools that read, and the sandbox keeps it
from writing and from all that the terms hide, except for its own login.
"""

import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio
from msgspec.structs import replace

from mcp_agents import children, presence, state
from mcp_agents.agents.acp import gemini, opencode
from mcp_agents.agents.acp.launch import Launch
from mcp_agents.agents.acp.thread import AcpThread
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
from mcp_agents.errors import ToolError, state_unavailable
from supervisors import open_companions

START_TIMEOUT = 120
PROFILES = {"gemini-cli": gemini.PROFILE, "opencode": opencode.PROFILE}


class AcpAgent(Agent):
    def __init__(self, context: Context, driver: Driver) -> None:
        self._context, self._driver, self._profile = context, driver, PROFILES[driver.name]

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
        install = f"install it with `npm install -g {self._profile.package}`"
        # The CLI runs git and ripgrep with its login at hand, so no turn may have planted them.
        path = os.pathsep.join(children.trusted_path(terms.top, terms.project))
        if not (program := shutil.which(driver.program, path=path)):
            problem = f"`{driver.program}` is not on the bridge's PATH, outside the project"
            raise ToolError(unavailable, f"{problem}; {install}")
        async with AsyncExitStack() as stack:
            try:
                scratch = self._context.presence.make_scratch(self._context.state_dir / "scratch")
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                launch = await trio.to_thread.run_sync(self._prepare, terms, choice, scratch)
            except OSError as error:
                raise state_unavailable(driver.prefix, error) from None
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
            env = self._environment(terms, launch)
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
            thread = AcpThread(cli, driver, self._profile, terms, launch, emit)
            nursery = await stack.enter_async_context(open_companions())
            nursery.start_soon(thread.listen)
            with trio.move_on_after(START_TIMEOUT) as starting:
                await thread.start(thread_id)
            if starting.cancelled_caught:
                problem = f"{driver.label} did not start in {START_TIMEOUT} s"
                raise ToolError(
                    unavailable, f"{problem}; check that `{driver.program}` works alone"
                )
            yield thread, launch

    def _environment(self, terms: Terms, launch: Launch) -> dict[str, str]:
        """The CLI keeps its own keys, and gets no other agent's."""
        own = {*launch.own_variables, *self._driver.restrictions(()).secret_variables}
        hidden = set(terms.hidden_variables) - own
        env = children.environment() | launch.env
        return {name: value for name, value in env.items() if name not in hidden}

    def _prepare(self, terms: Terms, choice: Choice, scratch: Path) -> Launch:
        presence.sweep(scratch.parent)
        # One file that cannot be opened would fail the whole of a search by Gemini CLI.
        (scratch / "denied").write_text("[This file is hidden from you.]\n")
        try:
            launch = self._profile.prepare(terms, choice, scratch)
        except (TypeError, AttributeError, KeyError, re.error) as error:
            problem = f"a value in your {self._driver.label} settings is malformed ({error})"
            code = self._driver.code("settings_unsupported")
            raise ToolError(code, f"{problem}; repair it") from error
        for folder in launch.writable:
            state.private_dir(folder)
        return launch
