"""The one guard: what every agent may not read, and what it may not change.

It merges the demands of all agents, since delegating must be no way round any one's settings.
All of it is read afresh for each turn.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

import mcp_agents
import supervisors
from mcp_agents import children, layout, state, user_files
from mcp_agents.agents import registry
from mcp_agents.agents.terms import Denial, Restrictions, Terms
from mcp_agents.errors import ToolError
from mcp_agents.settings import Settings
from mcp_agents.turns import git_guard
from mcp_agents.turns.threads import Policy

# People deny these to save tokens, and no build or test works without them.
BUILD_FOLDERS = {
    *("node_modules", "vendor", "bower_components", "Pods", ".venv", "venv", ".tox"),
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "coverage", "htmlcov"),
    *("dist", "build", "out", "target", "obj", "DerivedData"),
    *(".next", ".nuxt", ".svelte-kit", ".turbo", ".gradle", ".dart_tool"),
}
RUN_BY_A_SHELL = (".envrc",)
# Few projects have these, and to guard an absent name costs a placeholder in the user's folder.
RUN_IF_PRESENT = (".vscode", ".idea", ".direnv", "mise.toml", ".mise.toml", ".worktreeinclude")
_WILDCARD = re.compile(r"[*?[\\]")


def terms_for(policy: Policy, root: Path, settings: Settings) -> Terms:
    """Raises `ToolError` if one of the user's restrictions cannot be read. It blocks."""
    cwd = Path(policy.cwd)
    top = layout.checkout_of(cwd)
    origin = Path(policy.worktree.origin) if policy.worktree else layout.repository_of(top)
    folders = [*_from_the_top(root), *_from_the_top(origin / cwd.relative_to(top))]
    folders = list(dict.fromkeys([*folders, *_from_the_top(cwd)]))
    demands = [driver.restrictions(folders) for driver in registry.load_all()]

    secrets = [*state.secret_paths(settings), *(path for d in demands for path in d.secrets)]
    denials = {_anchored(denial) for demand in demands for denial in demand.denials}
    denials = {denial for denial in denials if not _only_saves_tokens(denial)}
    names = sorted({*RUN_BY_A_SHELL, *(name for d in demands for name in d.guarded_names)})
    terms = Terms(
        sandbox=policy.sandbox,
        cwd=cwd,
        top=top,
        origin=None if origin == top else origin,
        project=root,
        hidden=_outermost(path.resolve() for path in secrets if os.path.exists(path)),
        hidden_variables=sorted({name for d in demands for name in d.secret_variables}),
        denials=sorted(_in_every_checkout(denials, layout.checkouts(top))),
        guarded_names=names,
    )
    if not policy.may_write:
        return terms
    guarded = _guarded_paths(terms, folders, demands)
    spellings = {each for path in guarded for each in (path, path.resolve())}
    return replace(terms, guarded_paths=sorted(spellings))


def with_environment(terms: Terms, variables: dict[str, str], notes: Sequence[str]) -> Terms:
    """The user's hooks and helpers run with this PATH too, and outside the sandbox."""
    entries = filter(os.path.isabs, variables.get("PATH", "").split(os.pathsep))
    guarded = sorted({*terms.guarded_paths, *map(_installation, map(Path, entries))})
    return replace(terms, environment=variables, notes=notes, guarded_paths=guarded)


def check_cwd(terms: Terms) -> None:
    """A sandbox makes `cwd` writable, even where it lies in a guarded folder such as .git.

    The user may have started the client in such a folder, and clients keep worktrees in theirs.
    Where `cwd` is itself guarded, the turn could write nothing.
    """
    if terms.sandbox != "workspace-write":
        return
    spared = {terms.project, *terms.project.parents, *(terms.top.parents if terms.origin else ())}
    for folder in (terms.cwd, *terms.cwd.parents):
        if folder in terms.guarded_paths and (folder == terms.cwd or folder not in spared):
            raise ToolError(
                "sandbox_not_allowed",
                f"{folder} holds cwd, and stays read-only because its files are run outside the "
                "sandbox (as those on PATH are); ask for read-only, or make that edit yourself",
            )


def _from_the_top(folder: Path) -> list[Path]:
    top = layout.checkout_of(folder)
    return [each for each in (folder, *folder.parents) if each.is_relative_to(top)][::-1]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


# What may not be changed.


def _guarded_paths(
    terms: Terms, folders: list[Path], demands: list[Restrictions]
) -> Iterator[Path]:
    cwd, top, root, names = terms.cwd, terms.top, terms.project, terms.guarded_names
    yield from _run_from_anywhere()
    yield from _run_from_projects({*folders, *root.parents}, names)
    for demand in demands:
        yield from demand.guarded_paths
        below_cwd = (path for path in demand.find_trusted_projects() if cwd in path.parents)
        yield from _run_from_projects(filter(Path.is_dir, below_cwd), names)
    if terms.origin and root.is_relative_to(terms.origin):
        # An apply would bring these files to the folder in which the client runs.
        twins = _from_the_top(top / root.relative_to(terms.origin))
        yield from (twin / name for twin in twins if twin.is_dir() for name in names)
    if layout.is_checkout(top):
        yield layout.common_git_dir(top)
    yield from _bare_repositories({root, *root.parents} - {cwd})


def _run_from_projects(folders: Iterable[Path], names: Sequence[str]) -> Iterator[Path]:
    for folder in folders:
        yield from (folder / name for name in names)
        yield from filter(os.path.lexists, (folder / name for name in RUN_IF_PRESENT))
        if layout.is_checkout(folder):
            yield from git_guard.guarded_in(folder)
        else:
            yield folder / ".git/HEAD"  # No repository can be made without a HEAD.


def _bare_repositories(folders: Iterable[Path]) -> list[Path]:
    return [folder / "HEAD" for folder in folders if not layout.is_checkout(folder)]


def _run_from_anywhere() -> Iterator[Path]:
    yield from user_files.run_unasked()
    yield from map(Path, (sys.prefix, *mcp_agents.__path__, *supervisors.__path__))
    yield from (_installation(Path(entry)) for entry in children.absolute_path())
    for program in {driver.program for driver in registry.load_all()}:
        if found := shutil.which(program, path=os.pathsep.join(children.absolute_path())):
            yield _installation(Path(found).resolve().parent)


def _installation(programs: Path) -> Path:
    """All that the programs in a folder load. Half of it frozen would only break an install."""
    for folder in reversed(programs.parents):
        if folder.name == "node_modules":
            return folder
    markers = (programs.parent / name for name in ("pyvenv.cfg", "conda-meta"))
    return programs.parent if any(map(os.path.exists, markers)) else programs


# What may not be read.


def _anchored(denial: Denial) -> Denial:
    """The same denial, with as much as is literal moved from its pattern to its folder."""
    parts = [part for part in denial.pattern.split("/") if part]
    while parts and parts[-1] == "**":
        parts.pop()
    folder = Path(denial.folder)
    while parts and not _WILDCARD.search(parts[0]):
        folder /= parts.pop(0)
    return Denial(os.path.normpath(folder), "/".join(parts))


def _only_saves_tokens(denial: Denial) -> bool:
    path = f"{denial.folder}/{denial.pattern}".rstrip("/*")
    return os.path.basename(path) in BUILD_FOLDERS


def _in_every_checkout(denials: set[Denial], checkouts: set[Path]) -> set[Denial]:
    """A denial follows its file into each worktree that has a copy of it."""
    copies = {
        _anchored(Denial(str(other / folder), pattern))
        for denial in denials
        for checkout in checkouts
        for folder, pattern in _within(denial, checkout)
        for other in checkouts - {checkout}
    }
    return denials | copies


def _within(denial: Denial, checkout: Path) -> Iterator[tuple[Path, str]]:
    """What the denial says of the files in `checkout`, as relative folders with patterns."""
    folder = Path(denial.folder)
    if folder.is_relative_to(checkout):
        yield folder.relative_to(checkout), denial.pattern
    elif checkout.is_relative_to(folder):
        parts = denial.pattern.split("/") if denial.pattern else []
        for rest in _after(parts, checkout.relative_to(folder).parts):
            yield Path(), "/".join(rest)


def _after(pattern: list[str], folders: Sequence[str]) -> Iterator[list[str]]:
    """Each rest of `pattern` that can be left once it has matched `folders`."""
    if not folders or not pattern:
        yield pattern
    elif pattern[0] == "**":
        yield from _after(pattern, folders[1:])
        yield from _after(pattern[1:], folders)
    elif Denial("/", pattern[0]).covers(f"/{folders[0]}"):
        yield from _after(pattern[1:], folders[1:])
