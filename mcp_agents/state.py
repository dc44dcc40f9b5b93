"""Where the bridge keeps things, and how: privately, atomically and under kernel locks.

Modes are given file by file. A process-wide umask would also reach the files that agents create.
"""

import fcntl
import hashlib
import os
import secrets
from pathlib import Path

import trio

from mcp_agents.settings import Settings


def _xdg(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable, "")
    return (Path(chosen) if os.path.isabs(chosen) else Path.home() / default) / "mcp-agents"


def state_root() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state")


def data_root() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def provider_root(settings: Settings) -> Path:
    return Path(settings.state_root or state_root() / settings.provider)


def secret_paths(settings: Settings) -> list[Path]:
    """What sandboxed commands must not reach, as real paths, none inside another.

    The default place is always among them, since a client may not pass XDG_STATE_HOME on.
    """
    default = Path.home() / ".local/state/mcp-agents"
    custom = [Path(path) for path in (settings.state_root, settings.http_token_file) if path]
    paths = {path.resolve() for path in (state_root(), default, *custom)}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def private_dir(path: Path) -> Path:
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until its last copy is closed, or None if it is taken."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        os.close(fd)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return fd


async def wait_lock(path: Path) -> int:
    while (fd := try_lock(path)) is None:  # A blocking flock could not be cancelled.
        await trio.sleep(0.01)
    return fd


def is_locked(path: Path) -> bool:
    """Whether someone holds the exclusive lock. Askers do not disturb each other."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
