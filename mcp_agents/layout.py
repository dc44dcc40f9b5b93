"""Which repository a folder is in, and which state folders belong to that repository.

A repository is one project, with one state folder for new work. Release 1.0 had one for each folder
that a bridge was started in. Those stay where they are, because Codex's index holds their paths.
No git command is run here.
"""

import os
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from mcp_agents import state
from mcp_agents.settings import Settings

JOBS_FILE = "jobs.sqlite"
LABEL_FILE = "repository"  # It names the repository that a state folder belongs to.
SAMPLE_SIZE = 50


def is_checkout(folder: Path) -> bool:
    """An empty .git is only a sandbox's placeholder."""
    return os.path.isdir(folder / ".git/objects") or _pointer(folder / ".git") is not None


def _pointer(file: Path) -> Path | None:
    """Where one of git's one-line files points to."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                target = os.fsdecode(opened.read(4096)).removeprefix("gitdir: ").rstrip("\r\n")
            return Path(os.path.realpath(file.parent / target)) if target else None
    return None


def checkout_of(folder: Path) -> Path:
    """The top of the checkout that holds `folder`, or else `folder`.

    A repository of dotfiles in HOME does not make one project of all that is below it.
    """
    home = Path.home().resolve()
    below_home = (each for each in (folder, *folder.parents) if not home.is_relative_to(each))
    return next(filter(is_checkout, below_home), folder)


def common_git_dir(top: Path) -> Path:
    own = _pointer(top / ".git") or top / ".git"
    return _pointer(own / "commondir") or own


def repository_of(folder: Path) -> Path:
    """The main checkout of the repository that holds `folder`, or else `folder`."""
    top = checkout_of(folder)
    own = _pointer(top / ".git")
    if not own or not (common := _pointer(own / "commondir")):
        return top
    # A worktree gets its repository's trust, so a .git file must not be able to claim just any.
    known_as = _pointer(own / "gitdir")
    is_another = known_as and os.path.exists(known_as) and not known_as.samefile(top / ".git")
    if own.parent.parent != common or is_another:
        return top
    return common.parent if common.name == ".git" else common


def checkouts(top: Path) -> set[Path]:
    """`top`, its main checkout and all their linked worktrees."""
    pointers = map(_pointer, common_git_dir(top).glob("worktrees/*/gitdir"))
    return {top, repository_of(top), *(pointer.parent for pointer in pointers if pointer)}


def state_dir(settings: Settings, folder: Path) -> Path:
    return state.provider_root(settings) / "projects" / state.digest(folder) / "v1"


def label(directory: Path, repository: Path) -> None:
    with suppress(OSError):  # The label only saves others a search.
        if not (directory / LABEL_FILE).exists():
            state.private_dir(directory)
            state.write_atomically(directory / LABEL_FILE, os.fsencode(repository))


def earlier_state_dirs(settings: Settings, root: Path) -> list[Path]:
    """The other state folders of the repository that holds `root`. This reads many files."""
    repository = repository_of(root)
    tops = checkouts(checkout_of(root))
    between = [folder for folder in (root, *root.parents) if folder.is_relative_to(repository)]
    by_name = {state_dir(settings, folder) for folder in (root, *between, *tops)}
    others = set(state.provider_root(settings).glob("projects/*/v1"))
    others.discard(state_dir(settings, repository))
    return sorted(
        each for each in others if each in by_name or repository_served(each) == repository
    )


def repository_served(directory: Path) -> Path | None:
    """The repository that a state folder belongs to."""
    with suppress(OSError):
        return Path(os.fsdecode((directory / LABEL_FILE).read_bytes()))
    if not (folders := _working_folders(directory)):
        return None
    # The folder's name is a digest of where its bridges ran, which is mostly above their work.
    above = {each for folder in folders for each in (folder, *folder.parents)}
    named = [folder for folder in above if state.digest(folder) == directory.parent.name]
    ((owner, _),) = Counter(map(repository_of, named or folders)).most_common(1)
    label(directory, owner)
    return owner


def _working_folders(directory: Path) -> list[Path]:
    found = []
    for file in list(directory.glob("threads/*.json"))[:SAMPLE_SIZE]:
        with suppress(OSError, msgspec.DecodeError, AttributeError):
            policy = msgspec.json.decode(file.read_bytes())
            found.append((policy.get("worktree") or {}).get("origin") or policy.get("cwd"))
    query = f"SELECT json_extract(CAST(record AS TEXT), '$.cwd') FROM jobs LIMIT {SAMPLE_SIZE}"
    address = f"{(directory / JOBS_FILE).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        found += [cwd for (cwd,) in db.execute(query)]
    return [Path(cwd) for cwd in found if isinstance(cwd, str)]
