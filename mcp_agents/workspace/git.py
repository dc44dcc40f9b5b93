"""Git, for a repository whose config, hooks and attributes an agent may have written.

No list of overrides stops git from running what a config names. So whatever reads or writes files
runs in a stand-in git directory of ours, which has a copy of the index and only inert settings.
"""

import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace.files import is_below, on_disk
from mcp_agents.workspace.shell import Command, GitError, Shell, errors_of, read_output, run_alone
from supervisors import OutputTooLarge

__all__ = ["FAILURES", "GitError", "discover", "gitlinks", "is_placeholder", "read"]

FAILURES = (GitError, OSError, OutputTooLarge, trio.TooSlowError)
REMADE_MARKS = "pyvenv.cfg", "CACHEDIR.TAG"  # A tool can make a folder that has one of these again.
_CLAUDES_PLACEHOLDER = 0o100444, 0
PLACEHOLDERS = _CLAUDES_PLACEHOLDER, (0o101444, 0)
GITLINK = 0o160000
NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

_INERT = re.compile(
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|trustctime|checkstat"
    r"|excludesfile|attributesfile|sparsecheckout(cone)?|sharedrepository)"
    r"|(user|author|committer)\.(name|email)|lfs\.storage|extensions\.objectformat"
)
_QUIET = {"core.hookspath": os.devnull, "core.fsmonitor": "false", "core.splitindex": "false"}
_NOBODY = {"user.name": "mcp-agents", "user.email": "mcp-agents@localhost"}
# A script, so that one keeper serves both commands.
_DESCRIBE = (
    'git rev-parse --path-format=absolute --git-dir --git-common-dir "$@" && '
    "printf '\\0' && exec git config --list --show-origin -z"
)
_UNBORN = "ref: refs/heads/unborn"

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
    return await run_alone(Command(["git", *arguments], top))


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

    def is_set(self, key: str) -> bool:
        return self.config.get(key, "").lower() in ("true", "yes", "on", "1")

    async def change_refs(self, shell: Shell, *arguments: str) -> str:
        """Run a command that touches no work tree on the real repository."""
        env = only_settings(_QUIET | {f"hook.{hook}.enabled": "false" for hook in self.hooks})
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
        elif found := re.fullmatch(r"filter\.(.+)\.(?:clean|process)", key):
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


async def reopen(top: Path, git_dir: Path, common_dir: Path, branch: str, run: Run) -> Repository:
    """A worktree at the tip of `branch`. No pointer in it or in its git directory is followed."""
    if (top.resolve(), git_dir.resolve()) != (top, git_dir):
        raise GitError("the worktree has been replaced by a link")
    output = await run(_describing(common_dir, {"GIT_DIR": "."}, "--revs-only", branch))
    answers, *settings = output.split("\0")[:-1]
    _, _, *revisions = answers.split("\n")[:-1]
    return _repository((top, git_dir, common_dir), revisions, settings)


class Tracked(NamedTuple):
    """What the index has for a path."""

    mode: int
    blob: str


class Status(msgspec.Struct):
    """The path of a folder ends in a slash. Among the untracked, that is a nested repository."""

    changed: dict[str, Tracked] = {}  # These differ from the index, or the index from HEAD.
    deleted: set[str] = set()  # These are among the changed.
    untracked: set[str] = set()
    ignored: set[str] = set()
    unentered: set[str] = set()  # Git did not look into these ignored folders.

    @classmethod
    def parse(cls, output: str, prefix: str = "") -> "Status":
        status = cls()
        for line in output.split("\0")[:-1]:
            if line[0] == "!":
                # Many projects ignore `*.pyc`, and mean the folder that those are in.
                above, cache, _ = line[2:].partition("__pycache__/")
                status.ignored.add(prefix + above + cache)
                if line.endswith("/"):
                    status.unentered.add(prefix + line[2:])
            elif line[0] == "?":
                status.untracked.add(prefix + line[2:])
            else:
                fields = line.split(" ", 8 if line[0] == "1" else 10)
                status.changed[prefix + fields[-1]] = Tracked(int(fields[4], 8), fields[7])
                if line[3] == "D":
                    status.deleted.add(prefix + fields[-1])
        # A cache or a venv often ignores itself, and git then lists what is in it.
        marked = (path.rpartition("/") for path in status.ignored if path.endswith(REMADE_MARKS))
        folders = {f"{each}/" for each, _, _ in marked if f"{each}/.gitignore" in status.ignored}
        status.ignored = folders | {path for path in status.ignored if not is_below(path, folders)}
        return status

    def add_files_behind_links(self, index: str, prefix: str) -> None:
        """Where a folder has become a loop of links, git only complains of the files it had."""
        links = {f"{path}/" for path in self.untracked | self.ignored | self.changed.keys()}
        for mode, blob, path in re.findall(r"(\d+) (\w+) \d\t([^\0]+)", index):
            if is_below(prefix + path, links):
                self.changed[prefix + path] = Tracked(int(mode, 8), blob)
                self.deleted.add(prefix + path)


def make_git_folders(path: Path) -> None:
    for folder in ("", "refs", "info", "objects", "objects/info"):
        (path / folder).mkdir(exist_ok=True)


class StandIn:
    """A git directory of ours for the repository's files.

    New objects go into the repository only with `keep_objects`.
    """

    def __init__(
        self, repository: Repository, path: Path, shell: Shell, *, keep_objects: bool = False
    ) -> None:
        self.repository, self.top, self.index = repository, repository.top, path / "index"
        self.path, self._shell = path, shell
        settings = _NOBODY | repository.config | _QUIET
        # LFS is the one filter that is run, and by a command of ours, not the config's.
        lfs = "lfs" in repository.filters and shutil.which("git-lfs", path=shell.path)
        self.skipped_filters = repository.filters - {"lfs"} if lfs else repository.filters
        if lfs:
            settings |= {
                "filter.lfs.process": f"{shlex.quote(lfs)} filter-process --skip",
                "filter.lfs.required": "true",
                "lfs.storage": str(repository.lfs_storage if keep_objects else shell.new_file()),
            }
        objects = (repository.common_dir if keep_objects else path) / "objects"
        self._env = {
            **only_settings(settings),
            **NO_CONFIG,
            "GIT_DIR": str(path),
            "GIT_WORK_TREE": str(repository.top),
            "GIT_OBJECT_DIRECTORY": str(objects),
        }

    def create(self, index_of: Path | None = None) -> None:
        """Copy the rules and the index as they are now: the repository's, or a git directory's."""
        path, common = self.path, self.repository.common_dir
        own = index_of or self.repository.git_dir
        make_git_folders(path)
        (path / "HEAD").write_text(f"{self.repository.head or _UNBORN}\n")
        (path / "objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
        config = "[core]\nrepositoryformatversion = 1\n"
        if self.repository.config.get("extensions.objectformat") == "sha256":
            config += "[extensions]\nobjectformat = sha256\n"
        (path / "config").write_text(config)
        shared = [(own, each.name) for each in own.glob("sharedindex.*")]
        rules = (common, "info/exclude"), (common, "info/attributes"), (own, "info/sparse-checkout")
        for source, name in ((own, "index"), *shared, *rules):
            if (source / name).is_file():
                shutil.copy2(source / name, path / name)  # Git relies on the index's mtime.

    def forget_head(self) -> None:
        (self.path / "HEAD").write_text(f"{_UNBORN}\n")

    def command(self, *arguments: str, stdin: bytes = b"") -> Command:
        return Command(["git", *arguments], self.repository.top, self._env, stdin)

    async def run(self, *arguments: str, paths: Iterable[str] = ()) -> str:
        return await self._shell.run(self.command(*arguments, stdin=nul_separated(paths)))

    def status_command(self, scope: str = "", *, refresh: bool = True) -> Command:
        """Its output is for `read_status`. To refresh the index speeds up the next one."""
        # To see whether a submodule is dirty, git would run in it under the submodule's config.
        options = "--porcelain=v2 -z -uall --ignored=matching --no-renames --ignore-submodules=all"
        before = [] if refresh else ["--no-optional-locks"]
        within = ["--", f":(literal){scope}"] if scope else []
        return self.command(*before, "status", *options.split(), *within)

    async def status(self, scope: str = "", prefix: str = "") -> Status:
        (output,) = await self._shell.run_together(self.status_command(scope, refresh=False))
        return await self.read_status(output, prefix)

    async def read_status(self, output: Path, prefix: str) -> Status:
        status = await trio.to_thread.run_sync(lambda: Status.parse(read_output(output), prefix))
        if errors_of(output).stat().st_size:
            index = await self.run("ls-files", "--stage", "-z")
            await trio.to_thread.run_sync(status.add_files_behind_links, index, prefix)
        return status
