"""Starting one App Server: its command line, its home, and the handshake."""

import fcntl
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import tomlkit
import trio

from mcp_agents import __version__, children, log, state
from mcp_agents.agents.api import Context
from mcp_agents.agents.codex import left_out, tools
from mcp_agents.agents.codex.app_server import AppServer
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import private_home, scratch_root, update_links
from mcp_agents.agents.codex.user import User
from mcp_agents.agents.program import ending, start_failure
from mcp_agents.errors import ToolError, state_unavailable
from mcp_agents.jsonl import Json
from supervisors import Generation, ProcessTree, open_companions, open_process_tree

OLDEST = (0, 149, 1)
INSTALL = "install it with `npm install -g @openai/codex@latest` and put it on the client's PATH"
INDEXED = ".mcp-agents-indexed"
GRACE = 1
CANNOT_RUN = (126, 127)  # A shell or `env` exits so when a launcher lacks its interpreter.


class Died(Exception):
    pass


def override(key: str, value: object) -> list[str]:
    """One setting as arguments. It must not be a secret, since anyone can read argv."""
    holder = tomlkit.inline_table()  # Tables inside this one are written on one line too.
    holder["v"] = value
    return ["-c", f"{key}={tomlkit.item(holder['v']).as_string()}"]


def as_arguments(overrides: Json) -> list[str]:
    return [word for pair in overrides.items() for word in override(*pair)]


def home_of(context: Context, user: User) -> Path:
    if context.settings.codex_shared_home:
        return user.home
    return private_home(context.state_dir, user)


def environment(user: User, home: Path, tools_folder: Path) -> dict[str, str]:
    ours = tools_folder, tools_folder / tools.UNSANDBOXED
    path = os.pathsep.join([*map(str, ours), *children.absolute_path()])
    if home == user.home:
        return children.environment(PATH=path)
    return children.environment(PATH=path, CODEX_HOME=str(home), CODEX_SQLITE_HOME=str(home))


async def _prepare(home: Path, user: User, stack: AsyncExitStack) -> int:
    """Lock the home for one start at a time: Codex's own first starts collide."""
    state.private_dir(home)
    lock = await state.wait_lock(home / ".mcp-agents-start.lock")
    stack.callback(os.close, lock)
    update_links(home, user)
    if not (home / INDEXED).exists():
        # A first index build that was killed would block every start for 15 minutes.
        for leftover in home.glob("state_*.sqlite*"):
            leftover.unlink()
    return lock


async def _handshake(app: AppServer) -> None:
    client = {"name": "mcp-agents", "title": "mcp-agents", "version": __version__}
    capabilities = {"experimentalApi": True, "optOutNotificationMethods": ["turn/diff/updated"]}
    _, pending = app.peer.request(
        "initialize", {"clientInfo": client, "capabilities": capabilities}
    )
    await pending.settled.wait()
    if app.peer.closed:
        await trio.sleep_forever()  # The reader says why, by raising `Died`.
    hello = await app.answer_to(pending, changes=False)
    app.version = children.parse_version(hello.get("userAgent", "")) or (0,)
    if app.version < OLDEST:
        raise _incompatible(f"Codex {children.dotted(app.version)} is too old")
    if os.path.realpath(hello.get("codexHome", "")) != os.path.realpath(app.home):
        raise unavailable("`codex` ignored CODEX_HOME; put the real program on PATH, not a wrapper")
    app.peer.send(method="initialized")


def _incompatible(problem: str) -> ToolError:
    message = f"{problem}; the bridge needs Codex {children.dotted(OLDEST)} or newer: {INSTALL}"
    return ToolError("codex_app_server_incompatible", message)


def cannot_start(failure: OSError) -> ToolError:
    path = os.pathsep.join(children.absolute_path())
    is_missing = not shutil.which("codex", mode=os.F_OK, path=path)
    code = "codex_app_server_incompatible" if is_missing else "codex_app_server_unavailable"
    return start_failure(failure, "codex", code, INSTALL, path)


def cannot_run(status: int | None, said: str) -> ToolError | None:
    """The error for a `codex` that ended because it lacks something, such as Node.js."""
    if status in CANNOT_RUN and (lines := said.splitlines()):
        problem = f"`codex` cannot run ({lines[-1][:300]})"
        return unavailable(f"{problem}; put what it needs on the client's PATH")
    return None


def last_error(stderr: children.Stderr) -> str | None:
    """Only an error's first line is quoted, as the rest may quote the user's config."""
    errors = re.findall(r"(?m)^\w*Error\b.{0,300}", stderr.tail())
    return errors[-1] if errors else None


async def _diagnose(failure: Died, status: int | None, stderr: children.Stderr) -> ToolError:
    """Why a start failed. Only now is the version worth a process of its own."""
    if refusal := cannot_run(status, stderr.tail()):
        return refusal
    said = last_error(stderr)
    try:
        if (version := await children.probe_version("codex")) < OLDEST:
            return _incompatible(f"Codex {children.dotted(version)} is too old")
    except LookupError as reason:
        # Whatever killed the server may kill or starve the probe too, which proves nothing.
        ended_by_itself = status is not None and 0 <= status < 128
        if str(reason) == "unreadable" and ended_by_itself:
            return _incompatible(f"`codex --version` does not work ({said or reason})")
    said = said or (str(failure) if status is None else f"it {ending(status)}")
    return unavailable(
        f"Codex did not start ({said}); call again, or check that `codex app-server` runs"
    )


def origin_only(line: str) -> str:
    """The level and module of a line of Codex's log. The rest may quote commands and paths."""
    found = re.match(r"\S+Z +((?:ERROR|WARN) +[\w:]+):", line)
    return found[1] if found else ""


async def _watch(tree: ProcessTree) -> None:
    status = await tree.wait()
    await trio.sleep(0.2)  # The reader normally gets there first, with the last frames.
    raise Died(f"it {ending(status)}")


async def _read(app: AppServer, stderr: children.Stderr) -> None:
    try:
        await app.peer.read(app.tree.stdout, app.on_frame, app.on_oversized)
    except ValueError as error:
        raise Died(error) from None
    finally:
        app.close()  # Nobody may go on waiting for an answer that will not be read.
    with trio.move_on_after(0.2):
        await stderr.ended.wait()
    raise Died("it closed its output")


@asynccontextmanager
async def open_app_server(
    context: Context, generation: Generation, user: User, profiles: Json
) -> AsyncIterator[AppServer]:
    """Raises `ToolError` if it cannot start, and `Died` if it ends by itself later."""
    settings, stderr = context.settings, children.Stderr(origin_only)
    if not context.root.is_dir():
        raise unavailable(f"the project {context.root} is gone; restart the client")
    home = home_of(context, user)
    overrides = left_out.for_server(user, home) | profiles | {"thread_unload_delay_secs": 0}
    if user.api_key:
        overrides["cli_auth_credentials_store"] = "ephemeral"
    app, started = AppServer(generation, settings, user, home), False
    try:
        async with AsyncExitStack() as stack:
            try:
                with trio.fail_after(settings.init_timeout):
                    start_lock = [] if home == user.home else [await _prepare(home, user, stack)]
                app.tools = context.presence.make_scratch(scratch_root())
            except OSError as error:
                raise state_unavailable("codex", error) from None
            stack.callback(shutil.rmtree, app.tools, ignore_errors=True)
            app.tree = await stack.enter_async_context(
                open_process_tree(
                    ["codex", "app-server", "--stdio", *as_arguments(overrides)],
                    cwd=context.root,
                    env=environment(user, home, app.tools),
                    grace=GRACE,
                    locks=[context.presence.lock, *start_lock],
                )
            )
            stack.push_async_callback(_wait_for_polite_exit, app)
            nursery = await stack.enter_async_context(open_companions())
            nursery.start_soon(app.peer.outbox.drain, app.tree.stdin)
            nursery.start_soon(stderr.drain, app.tree.stderr, "codex app-server")
            nursery.start_soon(_read, app, stderr)
            nursery.start_soon(_watch, app.tree)
            nursery.start_soon(app.end_rests, context.threads)
            with trio.fail_after(settings.init_timeout):
                await _handshake(app)
            _finish_start(app, start_lock)
            await app.learn_settings()
            await app.sign_in()
            started = True
            version = children.dotted(app.version)
            log(
                f"Codex App Server generation {generation.number} ready (codex={version}, "
                f"app={version}, durable_sessions=true, goals=durable)"
            )
            yield app
    except trio.TooSlowError:
        raise unavailable(
            f"Codex did not start within {settings.init_timeout:g} s; if it is indexing a long "
            "history, raise MCP_AGENTS_CODEX_APP_INIT_TIMEOUT_MS"
        ) from None
    except (Died, OSError) as failure:
        if started:
            raise
        if isinstance(failure, OSError):
            raise cannot_start(failure) from None
        raise await _diagnose(failure, app.exit_status, stderr) from None


def _finish_start(app: AppServer, start_lock: list[int]) -> None:
    try:
        if program := tools.fill(app.tools, app.home, app.version):
            app.depend_on(program, app.tools / "apply_patch")
        for lock in start_lock:
            if not (app.home / INDEXED).exists():
                (app.home / INDEXED).touch(0o600)
            app.depend_on(app.home / INDEXED, app.home / "config.toml")
            fcntl.flock(lock, fcntl.LOCK_UN)  # This unlocks the keeper's copy too.
    except OSError as error:
        raise state_unavailable("codex", error) from None


async def _wait_for_polite_exit(app: AppServer) -> None:
    """An idle server exits at the end of its input, and finishes its writes first."""
    app.tree.stdin.close()
    with trio.move_on_after(0 if app.listeners else 0.25, shield=True):
        app.exit_status = await app.tree.wait()
