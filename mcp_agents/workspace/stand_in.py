"""A git directory of ours, for a repository whose config and hooks an agent may have written.

No list of overrides stops git from running what a config names. So whatever reads or writes files
runs in a stand-in, which has a copy of the index and only inert settings.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import trio

from mcp_agents.workspace.files import open_tree
from mcp_agents.workspace.git import NO_CONFIG, QUIET, Repository, nul_separated, only_settings
from mcp_agents.workspace.shell import Command, Shell, errors_of, read_output
from mcp_agents.workspace.status import Status
from mcp_agents.workspace.store import Blobs
from mcp_agents.workspace.versions import Stamp, Version

_NOBODY = {"user.name": "mcp-agents", "user.email": "mcp-agents@localhost"}
_UNBORN = "ref: refs/heads/unborn"


def _make_folders(path: Path) -> None:
    for folder in ("", "refs", "info", "objects", "objects/info"):
        (path / folder).mkdir(exist_ok=True)


class StandIn:
    """New objects go into the repository only with `keep_objects`."""

    def __init__(
        self, repository: Repository, path: Path, shell: Shell, *, keep_objects: bool = False
    ) -> None:
        self.repository, self.top, self.index = repository, repository.top, path / "index"
        self.path, self._shell = path, shell
        settings = _NOBODY | repository.config | QUIET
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
            "LC_ALL": "C",  # We read git's warnings.
            "GIT_DIR": str(path),
            "GIT_WORK_TREE": str(repository.top),
            "GIT_OBJECT_DIRECTORY": str(objects),
        }

    def create(self, index_of: Path | None = None) -> None:
        """Copy the rules and the index as they are now: the repository's, or a git directory's."""
        path, common = self.path, self.repository.common_dir
        own = index_of or self.repository.git_dir
        _make_folders(path)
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

    def keep(self, blobs: Blobs) -> dict[str, Version]:
        """Its files, from which `restore` makes it again."""
        versions = {}
        with open_tree(self.path.resolve()) as tree:
            for name in tree.walk(""):
                if not name.endswith("/") and (found := tree.lstat(name)):
                    with tree.read(name, found.st_mode) as content:
                        blob, size = blobs.add(content)
                    versions[name] = Version(found.st_mode, size, blob, Stamp.of(found))
        return versions

    def restore(self, versions: dict[str, Version], blobs: Blobs) -> None:
        draft = Path(tempfile.mkdtemp(prefix=self.path.name, dir=self.path.parent))
        _make_folders(draft)
        for name, version in versions.items():
            assert version.stamp
            shutil.copyfile(blobs.path(version.blob), draft / name)
            os.utime(draft / name, ns=(0, version.stamp.mtime))
        draft.rename(self.path)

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
        if complaints := read_output(errors_of(output)):
            status.note_unreadable(complaints, prefix)
            index = await self.run("ls-files", "--stage", "-z")
            await trio.to_thread.run_sync(status.add_files_behind_links, index, prefix)
        return status


async def new_stand_in(
    repository: Repository, shell: Shell, *, keep_objects: bool = False
) -> StandIn:
    """One that lasts as long as the shell's scratch folder."""
    stand_in = StandIn(repository, shell.new_file(), shell, keep_objects=keep_objects)
    await trio.to_thread.run_sync(stand_in.create)
    return stand_in
