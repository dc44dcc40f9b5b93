"""The Codex home that delegated threads run in.

It is the user's own home seen through links, with threads of its own. So a setting that we have
never heard of reaches Codex, and a refreshed login lands in the user's file. Its path is stable,
because Codex's index holds absolute paths through it. Every bridge of the project shares it, so
nothing in it depends on one bridge's flags.
"""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcp_agents import children, state
from mcp_agents.agents.codex.user import MANAGED, User, skill_files
from mcp_agents.jsonl import Json

DURABLE_DIRECTORIES = ("sessions", "archived_sessions", "thread-writer-locks")
GOAL_FILES = ("goals_1.sqlite", "goals_1.sqlite-wal", "goals_1.sqlite-shm")
# Each home keeps these for itself.
OWN_STATE = (
    *DURABLE_DIRECTORIES,
    *("*.sqlite*", "*.jsonl", "*.lock", "*-locks", "*.sock", "app-server*"),
    *("cache", "*[-_]cache*.json", "tmp", ".tmp*", "*.tmp"),
    *("installation_id", "version.json", "log", "ipc", "sqlite", "memories*", "shell_snapshots"),
    *("packages", "plugins", "worktrees", ".*migration", ".mcp-agents*", ".git"),
)
_OWN_STATE = re.compile("|".join(map(fnmatch.translate, OWN_STATE)))
INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md")
# The user's version of these replaces any that the private home has got.
SETTINGS = ("config.toml", "auth.json", ".env", "hooks.json", "rules", "skills", *INSTRUCTIONS)


def private_home(store: Path, user: User) -> Path:
    is_usual = user.home == (Path.home() / ".codex").resolve()
    return store.resolve() / ("home" if is_usual else f"home-{state.digest(user.home)[:12]}")


def scratch_root() -> Path:
    """The folder for what commands must be able to read. The state folder is hidden from them."""
    return state.data_root().resolve() / "codex"


def _shared_names(user: User) -> list[str]:
    names = os.listdir(user.home) if user.home.is_dir() else []
    return sorted(name for name in names if not _OWN_STATE.match(name))


def _link(link: Path, target: Path) -> None:
    if link.is_symlink() and link.readlink() == target:
        return
    if link.is_dir() and not link.is_symlink():
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def update_links(home: Path, user: User) -> None:
    """Bring a private home up to date. The caller holds its lock."""
    state.private_dir(home)
    targets = {name: user.home / name for name in _shared_names(user)}
    if "skills" not in targets:  # Codex unpacks its own skills there, for commands to read.
        targets["skills"] = state.private_dir(scratch_root() / "skills")
    for entry in home.iterdir():
        # Release 1 wrote a config.toml of its own.
        is_ours = entry.is_symlink() or entry.name == "config.toml"
        if is_ours and entry.name not in targets and not _OWN_STATE.match(entry.name):
            entry.unlink()
    for name, target in targets.items():
        if name in SETTINGS or not os.path.lexists(home / name):
            _link(home / name, target)
    for name in DURABLE_DIRECTORIES:
        state.private_dir(home.parent / name)
        _link(home / name, Path("..", name))
    state.private_dir(home.parent / "goals")
    for name in GOAL_FILES:
        _link(home / name, Path("../goals", name))


def unlinked_paths(user: User, table: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting such as "../notes.md" that no link leads to, with its absolute path."""
    for key, value in table.items():
        if isinstance(value, dict) and "." not in key:
            yield from unlinked_paths(user, value, f"{prefix}{key}.")
        elif isinstance(value, str) and _is_unlinked(value):
            path = os.path.normpath(user.home / value)
            if os.path.isfile(path):
                yield prefix + key, path


def _is_unlinked(path: str) -> bool:
    first = os.path.normpath(path).partition("/")[0]
    return first == ".." or bool(_OWN_STATE.match(first))


def content_of(file: Path) -> int | None:
    """A value that changes with the file's content. Its time of change is too coarse for that."""
    try:
        return hash(file.read_bytes())
    except OSError:
        return None


def identity_of(file: str | Path | None) -> object:
    """A cheaper and coarser `content_of`, for files that are too large or too many to read."""
    try:
        found = os.stat(file or "")
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def program_identity() -> object:
    """A value that changes when Codex is installed again."""
    return identity_of(shutil.which("codex", path=os.pathsep.join(children.absolute_path())))


def guard_files(folder: Path) -> list[Path]:
    """The hooks and rules in a Codex home, or in a project's .codex."""
    return [folder / "hooks.json", *sorted(folder.glob("rules/*"))]


def settings_files(folder: Path) -> Iterable[Path]:
    return folder / "config.toml", *guard_files(folder)


def server_fingerprint(user: User) -> object:
    """A value that changes with anything that a running App Server may have cached."""
    files = [*settings_files(user.home), *settings_files(MANAGED)]
    files += [user.home / name for name in ("auth.json", ".env", *INSTRUCTIONS)]
    files += [MANAGED / "requirements.toml", MANAGED / "managed_config.toml"]
    return (
        user.home,
        _shared_names(user),
        list(map(content_of, files)),
        program_identity(),
        list(map(identity_of, skill_files(user))),
    )


def project_fingerprint(user: User) -> object:
    """A value that changes with anything of the project's that a loaded thread may have cached."""
    files = [file for folder in user.folders for file in settings_files(folder / ".codex")]
    instructions = [*INSTRUCTIONS, *user.config.project_doc_fallback_filenames]
    files += [folder / name for folder in user.folders for name in instructions]
    return list(map(identity_of, [*files, *skill_files(user)]))
