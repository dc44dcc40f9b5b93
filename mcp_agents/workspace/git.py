"""Git, for a repository whose config, hooks and attributes an agent may have written.

No list of overrides stops git from running what a config names. So whatever reads or writes files
runs in a stand-in git directory of ours, which has a copy of the index and only inert settings.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents import state
from supervisors import OutputTooLarge, run_process_tree

OUTPUT_LIMIT = 256 << 20
_INHERITED = re.compile(r"(?!GIT_).*|GIT_((CONFIG|AUTHOR|COMMITTER|LFS)_.*|EXEC_PATH|CEILING_.*)")
_INERT = re.compile(
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|trustctime|checkstat"
    r"|excludesfile|attributesfile|sparsecheckout(cone)?|sharedrepository)"
    r"|(user|author|committer)\.(name|email)|lfs\.(storage|fetchinclude|fetchexclude)"
)
_QUIET = {"core.hookspath": os.devnull, "core.fsmonitor": "false", "core.splitindex": "false"}
_NOBODY = {"user.name": "mcp-agents", "user.email": "mcp-agents@localhost"}
# A script, so that one keeper serves both commands.
_DESCRIBE = (
    'git rev-parse --path-format=absolute --git-dir --git-common-dir "$@" && '
    "printf '\\0' && exec git config --list -z"
)


class GitError(Exception):
    pass


FAILURES = (GitError, OSError, OutputTooLarge, trio.TooSlowError)


def program_path() -> list[str]:
    """PATH without its relative entries, which would find programs in the workspace."""
    return list(filter(os.path.isabs, os.get_exec_path()))


def _environment(settings: Mapping[str, str] | None = None) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    env["PATH"] = os.pathsep.join(program_path())
    if settings:
        env.pop("GIT_CONFIG_PARAMETERS", None)
        env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


async def _run(argv: list[str], cwd: Path, env: dict[str, str], paths: Iterable[str] = ()) -> str:
    stdin = os.fsencode("".join(f"{path}\0" for path in paths))
    done = await run_process_tree(argv, cwd=cwd, env=env, stdin=stdin, limit=OUTPUT_LIMIT)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(said[-400:] or f"git exited with status {done.returncode}")
    return os.fsdecode(done.stdout).removesuffix("\n")


async def read(top: Path, *arguments: str) -> str:
    """Under the repository's own config, so only for what that cannot make run a program."""
    return await _run(["git", *arguments], top, _environment())


def gitlinks(index: str) -> list[str]:
    """The submodules in the output of `ls-files --stage -z`."""
    return re.findall(r"\x00160000 .*?\t([^\0]+)", f"\0{index}")


@dataclass(frozen=True)
class Repository:
    top: Path
    git_dir: Path
    common_dir: Path
    head: str | None
    config: dict[str, str]

    async def change_refs(self, *arguments: str) -> str:
        """Run a command that touches no work tree on the real repository."""
        hooks = {key.rpartition(".")[0] for key in self.config if re.match(r"hook\..+\.", key)}
        env = _environment(_QUIET | {f"{hook}.enabled": "false" for hook in hooks})
        # Git fails when it meets a worktree that is only half registered.
        lock = await state.wait_lock(scratch_root() / f".{state.digest(self.common_dir)}.lock")
        try:
            return await _run(["git", "--git-dir=.", *arguments], self.common_dir, env)
        finally:
            os.close(lock)


def scratch_root() -> Path:
    """Not the temporary directory, which sandboxed commands may write to."""
    return state.private_dir(state.state_root() / "workspaces")


async def _describe(cwd: Path, env: dict[str, str], *ask: str) -> tuple[list[str], dict[str, str]]:
    output = await _run(["/bin/sh", "-c", _DESCRIBE, "sh", *ask], cwd, _environment() | env)
    answers, *entries = output.split("\0")[:-1]
    settings = (entry.partition("\n") for entry in entries)
    return answers.split("\n")[:-1], {k: value if sep else "true" for k, sep, value in settings}


async def discover(cwd: Path) -> Repository | None:
    """The repository that `cwd` is in, as git itself finds it."""
    if not any(os.path.exists(folder / ".git") for folder in (cwd, *cwd.parents)):
        return None
    try:
        lines, config = await _describe(
            cwd, {"LC_ALL": "C"}, "--show-toplevel", "--revs-only", "HEAD"
        )
    except GitError as error:
        if "not a git repository (or any" in str(error):
            return None
        raise
    git_dir, common_dir, top = map(Path, lines[:3])
    if not cwd.is_relative_to(top):
        raise GitError("the repository's work tree is somewhere else")
    return Repository(top, git_dir, common_dir, next(iter(lines[3:]), None), config)


async def reopen(top: Path, git_dir: Path, common_dir: Path, branch: str) -> Repository:
    """A worktree at the tip of `branch`. No pointer in it or in its git directory is followed."""
    if (top.resolve(), git_dir.resolve()) != (top, git_dir):
        raise GitError("the worktree has been replaced by a link")
    lines, config = await _describe(common_dir, {"GIT_DIR": "."}, "--revs-only", branch)
    return Repository(top, git_dir, common_dir, next(iter(lines[2:]), None), config)


class Entry(NamedTuple):
    """A file that differs from the index. Mode and blob are the index's, if it has the file."""

    gone: bool = False
    mode: int = 0
    blob: str = ""


class Status(NamedTuple):
    """The path of a directory, such as a nested repository, ends in a slash."""

    dirty: dict[str, Entry]
    ignored: set[str]
    staged: bool


def is_placeholder(path: Path) -> bool:
    """Claude's sandbox blocks some names with empty read-only files while a command runs."""
    with suppress(OSError):
        found = path.lstat()
        return (found.st_mode, found.st_size) == (0o100444, 0)
    return False


class StandIn:
    """A git directory for the repository's files, with its index and settings as they are now.

    New objects go into the repository only with `keep_objects`.
    """

    def __init__(self, repository: Repository, path: Path, *, keep_objects: bool = False) -> None:
        self.top, self.index = repository.top, path / "index"
        self.algorithm = repository.config.get("extensions.objectformat", "sha1")
        common, own, config = repository.common_dir, repository.git_dir, repository.config
        for folder in ("refs", "info", "objects/info"):
            (path / folder).mkdir(parents=True)
        (path / "HEAD").write_text(f"{repository.head or 'ref: refs/heads/unborn'}\n")
        (path / "objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
        sha256 = "[extensions]\nobjectformat = sha256\n" * (self.algorithm == "sha256")
        (path / "config").write_text(f"[core]\nrepositoryformatversion = 1\n{sha256}")
        shared = [(own, each.name) for each in own.glob("sharedindex.*")]
        rules = (common, "info/exclude"), (common, "info/attributes"), (own, "info/sparse-checkout")
        for source, name in ((own, "index"), *shared, *rules):
            if (source / name).is_file():
                shutil.copy2(source / name, path / name)  # Git relies on the index's mtime.

        settings = _NOBODY | {k: v for k, v in config.items() if _INERT.fullmatch(k)} | _QUIET
        found = (re.fullmatch(r"filter\.(.+)\.(?:clean|process)", key) for key in config)
        self.skipped_filters = {match[1] for match in found if match}
        # The one filter that is run, and by a command of ours, not the config's.
        lfs = "lfs" in self.skipped_filters and shutil.which("git-lfs", path=_environment()["PATH"])
        if lfs:
            self.skipped_filters.remove("lfs")
            storage = common / config.get("lfs.storage", "lfs") if keep_objects else path / "lfs"
            settings |= {
                "filter.lfs.process": f"{shlex.quote(lfs)} filter-process",
                "filter.lfs.required": "true",
                "lfs.storage": str(storage),
                "lfs.skipdownloaderrors": "true",
            }
        self._env = _environment(settings) | {
            "GIT_DIR": str(path),
            "GIT_WORK_TREE": str(self.top),
            "GIT_OBJECT_DIRECTORY": str((common if keep_objects else path) / "objects"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    async def run(self, *arguments: str, paths: Iterable[str] = ()) -> str:
        return await _run(["git", *arguments], self.top, self._env, paths)

    async def status(self) -> Status:
        # To see whether a submodule is dirty, git would run in it under the submodule's config.
        options = (
            "--porcelain=v2 -z -uall --ignored=matching --no-renames --ignore-submodules=dirty"
        )
        dirty, ignored, staged = {}, set(), False
        for line in (await self.run("status", *options.split())).split("\0")[:-1]:
            if line[0] == "!":
                ignored.add(line[2:])
            elif line[0] == "?":
                file = self.top / line[2:]
                if not (file.name.startswith((".", "HEAD")) and is_placeholder(file)):
                    dirty[line[2:]] = Entry()
            else:
                fields = line.split(" ", 8 if line[0] == "1" else 10)
                staged |= line[2] != "."
                if line[3] != ".":
                    path = fields[-1] + "/" * (fields[4] == "160000")
                    gone = line[0] == "1" and line[3] == "D"
                    dirty[path] = Entry(gone, int(fields[4], 8), fields[7])
        return Status(dirty, ignored, staged)
