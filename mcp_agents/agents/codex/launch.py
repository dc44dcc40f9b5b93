"""Starting one App Server: its command line, its home, and the handshake."""

import fcntl
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from mcp_agents import __version__, children, log, state
from mcp_agents.errors import ToolError
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.codex.app_server import AppServer
from mcp_agents.providers.codex.home import UserHome, furnish, override, private_home, unavailable
from mcp_agents.tools import Json
from supervisors import Generation, ProcessTree, open_companions, open_process_tree

OLDEST = (0, 149, 1)
INSTALL = "install it with `npm install -g @openai/codex@latest` and put it on the client's PATH"
# Unguessable, or a trusted repository's config could add to them.
PROFILES = {
    "read-only": f"mcp-agents-read-only-{secrets.token_hex(8)}",
    "workspace-write": f"mcp-agents-workspace-write-{secrets.token_hex(8)}",
    "danger-full-access": ":danger-full-access",
}
FEATURES_OFF = ("apps", "hooks", "plugins", "skill_mcp_dependency_install", "shell_snapshot")
INDEXED = ".mcp-agents-indexed"
GRACE = 1


def required_settings(runtime: Runtime, user: UserHome) -> Json:
    """What this bridge needs of Codex, whichever home it runs in."""
    hidden = {str(path): "deny" for path in (*runtime.secret_paths, *user.credentials())}
    network = {"enabled": runtime.settings.workspace_network is not False}
    settings: Json = {
        "default_permissions": PROFILES["read-only"],
        f"permissions.{PROFILES['read-only']}": {"extends": ":read-only", "filesystem": hidden},
        f"permissions.{PROFILES['workspace-write']}": {
            "extends": ":workspace",
            "filesystem": hidden,
            "network": network,
        },
        "thread_unload_delay_secs": 0,
        "check_for_update_on_startup": False,
        "allow_login_shell": False,
        "notify": [],
        **user.hiding_keys(),
    }
    if user.api_key:
        settings["cli_auth_credentials_store"] = "ephemeral"
    return settings | {f"features.{name}": False for name in FEATURES_OFF}


async def _prepare(home: Path, user: UserHome, stack: AsyncExitStack) -> int:
    """Lock the home for one start at a time: Codex's own first starts collide."""
    state.private_dir(home)
    lock = await state.wait_lock(home / ".mcp-agents-start.lock")
    stack.callback(os.close, lock)
    furnish(home, user)
    if not (home / INDEXED).exists():
        # A first index build that was killed would block every start for 15 minutes.
        for leftover in home.glob("state_*.sqlite*"):
            leftover.unlink()
    return lock


async def _handshake(app: AppServer, home: Path) -> None:
    client = {"name": "mcp-agents", "title": "mcp-agents", "version": __version__}
    capabilities = {"experimentalApi": True, "optOutNotificationMethods": ["turn/diff/updated"]}
    hello = await app.request("initialize", clientInfo=client, capabilities=capabilities)
    app.version = children.parse_version(hello.get("userAgent", "")) or (0,)
    if app.version < OLDEST:
        raise _incompatible(f"Codex {children.dotted(app.version)} is too old")
    if os.path.realpath(hello.get("codexHome", "")) != os.path.realpath(home):
        raise unavailable("`codex` ignored CODEX_HOME; put the real program on PATH, not a wrapper")
    app.peer.send(method="initialized")


def _incompatible(problem: str) -> ToolError:
    message = f"{problem}; the bridge needs Codex {children.dotted(OLDEST)} or newer: {INSTALL}"
    return ToolError("codex_app_server_incompatible", message)


async def _diagnose(failure: Exception, status: int | None, stderr: children.Stderr) -> ToolError:
    """Why a start failed. Only now is the version worth a process of its own."""
    try:
        if (version := await children.probe_version("codex")) < OLDEST:
            return _incompatible(f"Codex {children.dotted(version)} is too old")
    except LookupError as reason:
        # Whatever killed the server may kill or starve the probe too, which proves nothing.
        ended_by_itself = status is not None and 0 <= status < 128
        if str(reason) == "missing" or (str(reason) == "unreadable" and ended_by_itself):
            return _incompatible(f"`codex --version` does not work ({reason})")
    # Its first line only: the rest may quote the user's config.
    errors = [line for line in stderr.tail().splitlines() if line.startswith("Error")]
    said = errors[-1][:300] if errors else failure if status is None else f"exit status {status}"
    return unavailable(
        f"Codex did not start ({said}); call again, or check that `codex app-server` runs"
    )


def origin_only(line: str) -> str:
    """The level and module of a line of Codex's log. The rest may quote commands and paths."""
    found = re.match(r"\S+Z +((?:ERROR|WARN) +[\w:]+):", line)
    return found[1] if found else ""


class Died(Exception):
    pass


async def _watch(tree: ProcessTree) -> None:
    status = await tree.wait()
    await trio.sleep(0.2)  # The reader normally gets there first, with the last frames.
    raise Died(f"it exited with status {status}")


async def _read(app: AppServer, tree: ProcessTree) -> None:
    try:
        await app.peer.read(tree.stdout, app.on_frame, app.on_oversized)
    except ValueError as error:
        raise Died(error) from None
    finally:
        app.close()  # Nobody may go on waiting for an answer that will not be read.
    raise Died("it closed its output")


@asynccontextmanager
async def open_app_server(runtime: Runtime, generation: Generation) -> AsyncIterator[AppServer]:
    """Raises `ToolError` if it cannot start, and `Died` if it ends by itself later."""
    settings, user, stderr = runtime.settings, UserHome.read(), children.Stderr(origin_only)
    user.mcp_servers(settings.mcp_servers)  # Fail now, so that the next call reads again.
    if not runtime.project.root.is_dir():
        raise unavailable(f"the project {runtime.project.root} is gone; restart the client")
    shared = settings.codex_shared_home
    home = user.path if shared else private_home(runtime.state_dir, user)
    homes = {} if shared else {"CODEX_HOME": str(home), "CODEX_SQLITE_HOME": str(home)}
    overrides = [
        word for pair in required_settings(runtime, user).items() for word in override(*pair)
    ]
    app, started = AppServer(generation, settings, user), False
    try:
        async with AsyncExitStack() as stack:
            try:
                with trio.fail_after(settings.init_timeout):
                    start_lock = [] if shared else [await _prepare(home, user, stack)]
            except OSError as error:
                raise runtime.state_error(error) from None
            tree = await stack.enter_async_context(
                open_process_tree(
                    ["codex", "app-server", "--stdio", *overrides],
                    cwd=runtime.project.root,
                    env=children.environment(**homes),
                    grace=GRACE,
                    locks=[runtime.presence.lock, *start_lock],
                )
            )
            app.tree = tree
            stack.push_async_callback(_let_exit, app, tree)
            nursery = await stack.enter_async_context(open_companions())
            nursery.start_soon(app.peer.outbox.drain, tree.stdin)
            nursery.start_soon(stderr.drain, tree.stderr, "codex app-server")
            nursery.start_soon(_read, app, tree)
            nursery.start_soon(_watch, tree)
            nursery.start_soon(app.let_go_of_resting)
            with trio.fail_after(settings.init_timeout):
                await _handshake(app, home)
            for lock in start_lock:
                (home / INDEXED).touch(0o600)
                fcntl.flock(lock, fcntl.LOCK_UN)  # the keeper's copy too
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
        raise await _diagnose(failure, app.exit_status, stderr) from None


async def _let_exit(app: AppServer, tree: ProcessTree) -> None:
    """An idle server exits at the end of its input, and finishes its writes first."""
    tree.stdin.close()
    with trio.move_on_after(0 if app.listeners else 0.25, shield=True):
        app.exit_status = await tree.wait()
