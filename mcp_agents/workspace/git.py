"""Finding a repository and its settings, without running anything that those name."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace.files import on_disk
from mcp_agents.workspace.shell import Command, GitError, Shell, run_alone
from supervisors import OutputTooLarge

__all__ = ["FAILURES", "GitError", "discover", "gitlinks", "is_placeholder", "read"]

FAILURES = (GitError, OSError, OutputTooLarge, trio.TooSlowError)
# Each is a mode and a size.
_CLAUDES_PLACEHOLDER, _OUR_PLACEHOLDER = (0o100444, 0), (0o101444, 0)
PLACEHOLDERS = _CLAUDES_PLACEHOLDER, _OUR_PLACEHOLDER
NO_FSMONITOR = "-c", "core.fsmonitor=false"  # Any command that reads the index would run it.
NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

_INERT = re.compile(
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|trustctime|checkstat"
    r"|excludesfile|attributesfile|sparsecheckout(cone)?|sharedrepository)"
    r"|(user|author|committer)\.(name|email)|lfs\.storage|extensions\.objectformat"
)
QUIET = {"core.hookspath": os.devnull, "core.fsmonitor": "false", "core.splitindex": "false"}
# One script runs both commands, so that `run_alone` starts only one keeper.
_DESCRIBE = (
    'git rev-parse --path-format=absolute --git-dir --git-common-dir "$@" && '
    "printf '\\0' && exec git config --list --show-origin -z"
)

Run = Callable[[Command], Awaitable[str]]


def only_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """The variables that give git these settings, in place of those that we inherited."""
    env = {"GIT_CONFIG_PARAMETERS": "", "GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def nul_separated(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))


async def read(top: Path, *arguments: str) -> str:
    """Under the repository's own config, so only for what that cannot make run a program."""
    return await run_alone(Command(["git", *NO_FSMONITOR, *arguments], top))


def gitlinks(index: str) -> list[str]:
    """The submodules in the output of `ls-files --stage -z`."""
    return re.findall(r"\x00160000 .*?\t([^\0]+)", f"\0{index}")


def _mode_and_size(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.lstat()
        return found.st_mode, found.st_size
    return None


def is_placeholder(path: Path) -> bool:
    """Claude's sandbox blocks some names with empty read-only files while a command runs."""
    return _mode_and_size(path) == _CLAUDES_PLACEHOLDER


def is_any_placeholder(path: Path) -> bool:
    """Our own sandbox has such files too, which it marks with the sticky bit."""
    return _mode_and_size(path) in PLACEHOLDERS


class Repository(msgspec.Struct, frozen=True):
    top: Path
    git_dir: Path
    common_dir: Path
    head: str | None
    config: dict[str, str]  # Only the inert settings are kept, as others may hold a password.
    filters: set[str]
    hooks: set[str]
    sources: list[str] = []  # The head and the settings came from these files, or would now.

    @property
    def lfs_storage(self) -> Path:
        return self.common_dir / self.config.get("lfs.storage", "lfs")

    def is_set(self, key: str, default: bool = False) -> bool:
        return self.config.get(key, str(default)).lower() in ("true", "yes", "on", "1")

    async def change_refs(self, shell: Shell, *arguments: str) -> str:
        """Run a command that touches no work tree on the real repository."""
        env = only_settings(QUIET | {f"hook.{hook}.enabled": "false" for hook in self.hooks})
        # Git fails when it meets a worktree that is only half registered.
        locks = state.private_dir(state.state_root() / "workspaces")
        lock = await state.wait_lock(locks / f".{state.digest(self.common_dir)}.lock")
        try:
            argv = ["git", "--git-dir=.", *arguments]
            return await shell.run(Command(argv, self.common_dir, env))
        finally:
            os.close(lock)


def _describing(cwd: Path, env: dict[str, str], *questions: str) -> Command:
    return Command(["/bin/sh", "-c", _DESCRIBE, "sh", *questions], cwd, env)


def _repository(places: Iterable[Path], revisions: list[str], settings: list[str]) -> Repository:
    """`revisions` has the head's commit and ref, if any. Each setting follows its origin."""
    top, git_dir, common_dir = places
    config, filters, hooks = {}, set(), set()
    sources = {f"{common_dir}/{ref}" for ref in revisions[1:]}
    for origin, setting in zip(settings[::2], settings[1::2], strict=True):
        key, has_value, value = setting.partition("\n")
        sources.update(_files_behind(top, origin, key, value))
        if _INERT.fullmatch(key):
            config[key] = value if has_value else "true"
        elif found := re.fullmatch(r"filter\.(.+)\.(?:clean|smudge|process)", key):
            filters.add(found[1])
        elif found := re.fullmatch(r"hook\.(.+)\.\w+", key):
            hooks.add(found[1])
    head = revisions[0] if revisions else None
    return Repository(top, git_dir, common_dir, head, config, filters, hooks, sorted(sources))


def _files_behind(top: Path, origin: str, key: str, value: str) -> Iterator[str]:
    """The file that a setting is in, and the one that it names."""
    file = os.path.join(top, origin.removeprefix("file:"))
    if origin.startswith("file:"):
        yield file
    if key in ("core.excludesfile", "core.attributesfile"):
        yield os.path.join(top, os.path.expanduser(value))
    elif key.startswith(("include.", "includeif.")):
        yield os.path.join(os.path.dirname(file), os.path.expanduser(value))


async def discover(cwd: Path, run: Run = run_alone) -> Repository | None:
    """The repository that the real path `cwd` is in, as git itself finds it."""
    if not any(os.path.exists(folder / ".git") for folder in (cwd, *cwd.parents)):
        return None
    questions = "--show-toplevel", "--revs-only", "HEAD", "--symbolic-full-name", "HEAD"
    try:
        output = await run(_describing(cwd, {"LC_ALL": "C"}, *questions))
    except GitError as error:
        if "not a git repository (or any" in str(error):
            return None
        raise
    answers, *settings = output.split("\0")[:-1]
    git_dir, common_dir, top, *revisions = answers.split("\n")[:-1]
    if not on_disk(cwd).is_relative_to(real_top := on_disk(Path(top))):
        raise GitError("the repository's work tree is somewhere else")
    return _repository((real_top, Path(git_dir), Path(common_dir)), revisions, settings)


async def discover_at(top: Path, run: Run) -> Repository | None:
    """The repository whose top is this very folder, such as a submodule."""
    if top.resolve() != top or not os.path.exists(top / ".git"):
        return None
    found = await discover(top, run)
    return found if found and found.top == top else None


async def reopen(top: Path, git_dir: Path, common_dir: Path, branch: str, run: Run) -> Repository:
    """A worktree at the tip of `branch`. No pointer in it or in its git directory is followed."""
    if (top.resolve(), git_dir.resolve()) != (top, git_dir):
        raise GitError("the worktree has been replaced by a link")
    output = await run(_describing(common_dir, {"GIT_DIR": "."}, "--revs-only", branch))
    answers, *settings = output.split("\0")[:-1]
    _, _, *revisions = answers.split("\n")[:-1]
    return _repository((top, git_dir, common_dir), revisions, settings)
