"""How chrome-devtools-mcp is found and started."""

import os
import shutil
import socket
import stat
from pathlib import Path

from mcp_agents import children, state
from mcp_agents.browser.chrome import HOST
from mcp_agents.settings import Settings

PROGRAM = "chrome-devtools-mcp"
OPT_OUTS = ("USAGE_STATISTICS", "UPDATE_CHECKS", "CONFIG_DISCOVERY")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _is_in_workspace(entry: str) -> bool:
    """Whether the repository decides what is in this PATH entry, as after `npm run`."""
    owner, in_node_modules, _ = entry.partition("/node_modules/")
    if not (in_node_modules and entry.rstrip("/").endswith(".bin")):
        return False
    package, here = Path(owner or "/").resolve(), Path.cwd()
    return here.is_relative_to(package) or package.is_relative_to(here)


def _prepare_log(path: Path) -> None:
    """Make the log private, as it will hold what the agent types into pages, passwords too."""
    state.private_dir(path.parent)
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)
    with open(fd, "wb"):
        if stat.S_ISREG(os.fstat(fd).st_mode):
            os.fchmod(fd, 0o600)


def command(settings: Settings, port: int) -> tuple[list[str], dict[str, str], Path]:
    """The argv, environment and directory of a downstream for `port`. Raises `OSError`."""
    env = children.environment(**{f"CHROME_DEVTOOLS_MCP_NO_{name}": "1" for name in OPT_OUTS})
    argv, cwd = list(settings.browser_command), Path()
    if not argv:
        entries = [entry for entry in children.absolute_path() if not _is_in_workspace(entry)]
        env["PATH"] = os.pathsep.join(entries)
        argv = [PROGRAM]
        if not shutil.which(PROGRAM, path=env["PATH"]):
            # npx obeys the .npmrc where it runs, and puts node_modules/.bin there on PATH.
            cwd = state.private_dir(state.provider_root(settings) / "npx")
            argv = ["npx", f"--prefix={cwd}", "-y", f"--package={PROGRAM}@latest", "--"]
            argv += ["sh", "-c", f'cd "$0" && exec {PROGRAM} "$@"', os.getcwd()]
    argv += ["--browserUrl", f"http://{HOST}:{port}"]
    argv += ["--no-usage-statistics", "--no-performance-crux", "--no-page-id-routing"]
    if settings.browser_log_file:
        _prepare_log(path := Path(settings.browser_log_file).absolute())
        argv += ["--logFile", str(path)]
    for pattern in settings.browser_allowed_url_pattern:
        argv += ["--allowedUrlPattern", pattern]
    return argv, env, cwd
