"""Real git, with a shell script where an agent's turn would be."""

import os
import shutil
import stat
import subprocess
import uuid
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from unittest import mock

from mcp_agents import workspace


class Report:
    def __init__(self):
        self.job_id, self.files, self.warnings = str(uuid.uuid4()), None, []
        self.warn = self.warnings.append

    def changed(self, files):
        self.files = files

    @property
    def changes(self):
        return {each.path: each.source or each.status for each in self.files}


@contextmanager
def open_project(root):
    """A repository with one commit, in an environment built from nothing."""
    home, project = root / "home", root / "it's a projéct"
    home.mkdir()
    project.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = t@x\n[maintenance]\nauto = no\n")
    programs = [str(Path(shutil.which(name)).parent) for name in ("git", "node")]
    path = os.pathsep.join([*programs, "/usr/bin", "/bin"])
    env = {"HOME": str(home), "PATH": path, "GIT_CONFIG_NOSYSTEM": "1"}
    with mock.patch.dict(os.environ, env, clear=True):
        sh(project, "git init -qb main; mkdir src; for f in a b c d e src/f; do echo $f > $f; done")
        sh(project, "echo '*.log' > .gitignore; git add .; git commit -qm Start")
        yield project


def sh(cwd, script, **variables):
    argv = ["bash", "-ec", script]
    return subprocess.check_output(argv, cwd=cwd, text=True, env=os.environ | variables).strip()


def contents(folder):
    """Every file and link but the repository's own: its kind, executable bit and bytes."""
    found = {}
    for path in folder.rglob("*"):
        name, mode = str(path.relative_to(folder)), path.lstat().st_mode
        if ".git" in name.split("/"):
            continue
        if stat.S_ISLNK(mode):
            found[name] = "link", os.readlink(path)
        elif stat.S_ISREG(mode):
            found[name] = "program" if mode & stat.S_IXUSR else "file", path.read_bytes()
    return found


@asynccontextmanager
async def recording(cwd, worktree=None, title="A task", **options):
    report = Report()
    async with workspace.record_changes(
        str(cwd), worktree, report, job_id=report.job_id, title=title, **options
    ):
        yield report


async def turn(cwd, script, worktree=None, **options):
    async with recording(cwd, worktree, **options) as report:
        sh(cwd, script)
    return report


async def branch_off(cwd, **options):
    parent = Path.home() / ".local/share/mcp-agents/worktrees/project"
    report = Report()
    worktree, inside = await workspace.create_worktree(str(cwd), parent, report, **options)
    return worktree, Path(inside), report


async def undo(target, *paths):
    report = Report()
    await workspace.undo(target.job_id, paths, report, job_id=report.job_id)
    return report


async def apply(worktree, **options):
    report = Report()
    await workspace.apply(worktree, report, job_id=report.job_id, **options)
    return report


async def discard(worktree):
    report = Report()
    await workspace.discard(worktree, report, job_id=report.job_id)
    return report


async def diff(target, *paths, may_read=None):
    async with workspace.open_patch(target.job_id, paths, may_read) as patch:
        return patch.file.read_bytes(), patch.warnings
