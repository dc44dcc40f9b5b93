"""The daemon's bearer token: a file that only its owner can read, checked whenever it is read."""

import os
import re
import secrets
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from mcp_agents import state
from mcp_agents.flags import UsageError

ROOT_HEADER = "X-Mcp-Agents-Project-Root"


def location(chosen: str | None) -> Path:
    return Path(chosen) if chosen else state.state_root() / "http" / "bearer-token"


def _open_private(path: Path, mode: int, opened: ExitStack, parent: int | None = None) -> int:
    """Judges the descriptor, so the path cannot be swapped between the check and the read."""
    if path.is_symlink():
        raise UsageError(f"{path} is a symbolic link; keep the token in a real, private directory")
    name = path if parent is None else path.name
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    opened.callback(os.close, fd)
    found = os.fstat(fd)
    if stat.S_IFMT(found.st_mode) != stat.S_IFMT(mode) or found.st_uid != os.getuid():
        kind = "directory" if stat.S_ISDIR(mode) else "regular file"
        raise UsageError(f"{path} must be a {kind} of your own; remove it or choose another path")
    if found.st_mode & 0o077:
        raise UsageError(
            f"{path} is open to other users; chmod it to {stat.S_IMODE(mode):o}, "
            "or delete the token and restart the daemon if it may have been read"
        )
    return fd


def _create(path: Path) -> None:
    """Whole or not at all, and never over the token of a daemon that was faster."""
    draft = path.with_name(f".{secrets.token_hex(8)}")
    state.write_atomically(draft, f"{secrets.token_hex(32)}\n".encode())
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()


def read(path: Path, *, create: bool = False) -> str:
    """Raises `UsageError`. Bad modes are not repaired, since the token may have leaked."""
    try:
        with ExitStack() as opened:
            if create:
                state.private_dir(path.parent)
            directory = _open_private(path.parent, stat.S_IFDIR | 0o700, opened)
            if create and not os.path.lexists(path):
                _create(path)
            data = os.read(_open_private(path, stat.S_IFREG | 0o600, opened, directory), 100)
    except FileNotFoundError:
        raise UsageError(f"there is no token at {path}; start the daemon first") from None
    except OSError as error:
        raise UsageError(f"cannot use the token file {path}: {error.strerror}") from None
    if not re.fullmatch(rb"[0-9a-f]{64}\s*", data):
        raise UsageError(f"{path} does not hold a token; delete it and restart the daemon")
    return data.decode().strip()
