"""How a runtime shows that it lives, to every process that shares its state directory.

A runtime has a name. The lock `run/NAME.lock` is held by the runtime and by the keepers of its
agents, so it is free exactly when nothing of that runtime can still write. Others keep only the
name, because a container may mount the same directory at another path.
"""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_agents import state


def run_dir() -> Path:
    return state.state_root() / "run"


def file_of(name: str, suffix: str) -> Path:
    # Stores of format 1 have a whole path for a name.
    return run_dir() / f"{os.path.basename(name)}{suffix}"


def pid_of(name: str) -> int:
    return int(os.path.basename(name).partition("-")[0])


def is_alive(name: str) -> bool:
    return state.is_locked(file_of(name, ".lock"))


def live_names() -> list[str]:
    """Also clears away what dead runtimes have left."""
    live = []
    for lock in run_dir().glob("*.lock"):
        if is_alive(lock.stem):
            live.append(lock.stem)
        else:
            _remove(lock.stem)
    return live


def _remove(name: str) -> None:
    for suffix in (".sock", ".lock"):
        with suppress(OSError):
            file_of(name, suffix).unlink()


class Presence:
    """Its methods raise `OSError` if the state directory cannot be written."""

    def __init__(self) -> None:
        self.name = f"{os.getpid()}-{secrets.token_hex(4)}"
        self.lock = self._take_lock()  # Each keeper is given this descriptor.

    def _take_lock(self) -> int:
        draft = state.private_dir(run_dir()) / self.name
        lock = state.try_lock(draft)
        assert lock is not None
        draft.rename(file_of(self.name, ".lock"))  # Nobody ever sees this name unlocked.
        return lock

    def restore(self) -> None:
        """Take the lock again if somebody has deleted the state directory."""
        if not file_of(self.name, ".lock").exists():
            lock = self._take_lock()
            os.dup2(lock, self.lock, inheritable=False)
            os.close(lock)

    def make_scratch(self, parent: Path) -> Path:
        """A private folder, which the caller removes. `sweep` does if this runtime is killed."""
        return Path(tempfile.mkdtemp(prefix=f"{self.name}.", dir=state.private_dir(parent)))


def sweep(parent: Path) -> None:
    """Remove the scratch folders of dead runtimes, as a copy of the settings may hold a key."""
    for scratch in parent.glob("*.*"):
        if not is_alive(scratch.stem):
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def open_presence() -> Iterator[Presence]:
    """Leave only when all the runtime's work has ended."""
    live_names()
    presence = Presence()
    try:
        yield presence
    finally:
        _remove(presence.name)
        os.close(presence.lock)
