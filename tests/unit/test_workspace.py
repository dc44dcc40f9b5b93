"""Changed files and worktrees on real git. A shell script stands where the agent's turn would."""

import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from unittest import mock

import pytest
import trio

from mcp_agents import workspace
from mcp_agents.errors import ToolError
from mcp_agents.workspace import create_worktree, record_changes


class Report:
    def __init__(self):
        self.facts, self.warnings = {}, []
        self.warn = self.warnings.append

    @property
    def changes(self):
        return {
            each["path"]: each.get("from", each["status"]) for each in self.facts["changedFiles"]
        }


@pytest.fixture
def project(tmp_path):
    """A repository with one commit, in an environment built from nothing."""
    home, project = tmp_path / "home", tmp_path / "it's a projéct"
    home.mkdir()
    project.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = t@x\n[maintenance]\nauto = no\n")
    path = f"{Path(shutil.which('git')).parent}:/usr/bin:/bin"
    env = {"HOME": str(home), "PATH": path, "GIT_CONFIG_NOSYSTEM": "1"}
    with mock.patch.dict(os.environ, env, clear=True):
        sh(project, "git init -qb main; mkdir src; for f in a b c d e src/f; do echo $f > $f; done")
        sh(project, "echo '*.log' > .gitignore; git add .; git commit -qm Start")
        yield project


def sh(cwd, script):
    return subprocess.check_output(["bash", "-ec", script], cwd=cwd, text=True).strip()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@asynccontextmanager
async def recording(cwd, worktree=None):
    report = Report()
    async with record_changes(str(cwd), worktree, report):
        yield report


async def turn(cwd, script, worktree=None):
    async with recording(cwd, worktree) as report:
        sh(cwd, script)
    return report


async def branch_off(cwd):
    worktree, inside = await create_worktree(str(cwd), Path.home() / "trees", report := Report())
    return worktree, Path(inside), report


def set_traps(project):
    """Name a program wherever a config can. Each leaves the returned file behind if it runs."""
    trap, sprung = Path.home() / "trap", Path.home() / "sprung"
    trap.write_text(f'#!/bin/sh\necho "$0 $*" >> {sprung}\n')
    trap.chmod(0o755)
    hooks = "pre-commit post-commit post-checkout post-index-change reference-transaction"
    keys = (
        "core.fsmonitor core.pager diff.external diff.x.textconv gpg.program filter.x.clean "
        "filter.x.smudge filter.lfs.process lfs.extension.x.clean hook.x.command"
    )
    sh(
        project,
        f"""mkdir -p .git/hooks
        for hook in {hooks}; do cp {trap} .git/hooks/$hook; done
        for hook in {hooks}; do git config --add hook.x.event $hook; done
        for key in {keys}; do git config $key {trap}; done
        git config commit.gpgsign true""",
    )
    return sprung


async def test_every_kind_of_change_is_listed_and_the_repository_is_untouched(project):
    sh(project, "touch -d yesterday e")  # A plain `git status` would now rewrite the index.
    before = contents(project / ".git")
    report = await turn(
        project / "src",
        r"""cd ..; echo more >> a; rm b; mv c 'c moved'; chmod +x d; touch e; echo x > out.log
        mkdir -p new/deep; echo 1 > 'new/deep/é ü.txt'; echo 2 > $'bad\xff'; echo 3 > $'two\nlines'
        ln -s nowhere link; mkfifo pipe; mv src lib; echo 4 > src""",
    )
    assert report.changes == {
        "a": "modified",
        "b": "deleted",
        "c moved": "c",
        "d": "modified",
        "new/deep/é ü.txt": "added",
        "bad\\xff": "added",
        "two\nlines": "added",
        "link": "added",
        "lib/f": "src/f",
        "src": "added",
    }
    assert {"path": "c moved", "status": "renamed", "from": "c"} in report.facts["changedFiles"]
    assert not report.warnings
    assert contents(project / ".git") == before
    assert not list(workspace.git.scratch_root().iterdir())


async def test_earlier_dirt_counts_only_if_the_turn_changed_it(project):
    sh(project, "for f in a b c new old gone moved; do echo dirty $f > $f; done; rm d e; git add b")
    report = await turn(
        project,
        """echo DIRTY a > a; git checkout -q c d; echo x >> new; rm gone; mv moved there
        cp old copy; mv copy old; echo 1 > brief; rm brief""",
    )
    assert report.changes == {
        "a": "modified",
        "c": "modified",
        "d": "added",
        "new": "modified",
        "gone": "deleted",
        "there": "moved",
    }


async def test_commits_switches_and_conflicts_do_not_mislead(project):
    sh(project, "git switch -qc other; echo o > b; git commit -qam b; git switch -q main; date > e")
    report = await turn(project, "echo x > a; git commit -qam mine; git merge -q other -m merge")
    assert report.changes == {"a": "modified", "b": "modified"}
    report = await turn(project, "git switch -q other; echo theirs > a; git commit -qam theirs")
    assert report.changes == {"a": "modified", "e": "modified"}
    sh(project, "git merge -q main || true")
    assert (await turn(project, "true")).changes == {}
    assert (await turn(project, "echo both > a; git commit -qam done")).changes == {"a": "modified"}


async def test_a_change_of_ignore_rules_changes_no_other_file(project):
    sh(project, "echo deps/ >> .gitignore; mkdir deps; touch deps/x a.log b.log kept; sleep 0.05")
    report = await turn(project, "echo kept > .gitignore; echo x > b.log; echo y > deps/y")
    assert report.changes == {".gitignore": "modified", "b.log": "modified", "deps/y": "added"}


async def test_huge_files_are_never_read(project):
    sh(project, "truncate -s 500G same grown moved")
    report = await turn(project, "echo x >> grown; mv moved there; truncate -s 400G new")
    assert report.changes == {"grown": "modified", "there": "moved", "new": "added"}


@pytest.mark.parametrize(
    "setup",
    [
        "rm -rf .git; git init -q",
        "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm Start",
        "git update-index --split-index --index-version 4",
        "git sparse-checkout set --sparse-index none",
        "git config core.autocrlf true; rm c; git checkout -q c",
        "git config core.filemode false; chmod +x c",
    ],
)
async def test_other_kinds_of_repository(project, setup):
    sh(project, setup)
    before = contents(project / ".git")
    report = await turn(project, "echo x > a; mv b moved; touch c")
    assert report.changes == {"a": "modified", "moved": "b"}
    assert contents(project / ".git") == before


async def test_outside_git_there_is_no_list(project):
    sh(project, "mkdir ignored.log ../plain; touch ignored.log/x")
    for cwd in (project / "ignored.log", project.parent / "plain"):
        report = await turn(cwd, "echo x > a")
        assert (report.facts, report.warnings) == ({}, [])


async def test_submodules_and_nested_repositories_are_looked_into(project):
    sh(
        project,
        """git clone -q . ../library; git clone -q . nested; git clone -q . doomed
        git -c protocol.file.allow=always submodule -q add ../library module; git commit -qm module
        echo dirty > module/b""",
    )
    script = "echo x > module/a; git -C module commit -qam x; rm nested/c; rm -rf doomed"
    report = await turn(project, f"{script}; git init -q fresh")
    expected = {"module/a": "modified", "nested/c": "deleted", "doomed/": "deleted"}
    assert report.changes == expected | {"fresh/": "added"}


async def test_no_program_named_in_a_config_runs(project):
    sh(
        project,
        "git clone -q . inner; echo '* filter=x diff=x' | tee .gitattributes inner/.gitattributes",
    )
    sh(project, "git add . 2>&1; git commit -qm inner; touch .gitmodules")
    async with recording(project) as during:
        sprung = set_traps(project)
        set_traps(project / "inner")
        sh(project, "git config --global filter.x.clean ~/trap; echo A > a; echo A > inner/a")
    after = await turn(project, "echo B > b; echo B > inner/b")
    worktree, inside, _ = await branch_off(project)
    apart = await turn(inside, "echo '* filter=lfs' > .gitattributes; echo C > c", worktree)
    assert not sprung.exists(), sprung.read_text()
    assert during.changes == {"a": "modified", "inner/a": "modified"}
    assert after.changes == {"b": "modified", "inner/b": "modified"}
    assert not apart.warnings
    assert sh(project, f"git rev-list --count main..{worktree.branch}") == "1"
    sh(project, "git status")
    assert sprung.exists()


async def test_a_failed_or_cancelled_turn_is_recorded_too(project):
    worktree, inside, _ = await branch_off(project)
    with pytest.raises(ToolError):
        async with recording(project) as failed:
            sh(project, "rm a")
            raise ToolError("failed", "failed")
    with trio.CancelScope() as scope:
        async with recording(inside, worktree) as cancelled:
            sh(inside, "echo half > b")
            scope.cancel()
            await trio.sleep_forever()
    assert (failed.changes, cancelled.changes) == ({"a": "deleted"}, {"b": "modified"})
    assert sh(project, f"git show {worktree.branch}:b") == "half"


async def test_a_git_that_fails_or_hangs_costs_only_a_warning(project, monkeypatch):
    programs = project.parent / "bin"
    sh(project, "mkdir ../bin; ln -s $(command -v git) ../bin/git")
    os.environ["PATH"] = f"{programs}:/usr/bin:/bin"
    async with recording(project) as hung:
        monkeypatch.setattr(workspace, "SCAN_TIME", 0.2)
        sh(programs, "rm git; printf '#!/bin/sh\nsleep 999' > git; chmod +x git")
    monkeypatch.undo()
    sh(project, "rm ../bin/git; echo damaged > .git/index")
    damaged = await turn(project, "echo x > a")
    for report, cause in ((hung, "git took over"), (damaged, "index")):
        (warning,) = report.warnings
        assert "changedFiles is missing" in warning and cause in warning
        assert not report.facts


async def test_only_turns_that_overlap_in_one_workspace_share_the_list(project):
    worktree, inside, _ = await branch_off(project)
    async with recording(project) as long:
        short = await turn(project / "src", "echo x > f")
        apart = await turn(inside, "echo x > a", worktree)
    alone = await turn(project, "echo x > b")
    assert "shared" in long.warnings[0] and "shared" in short.warnings[0]
    assert not apart.warnings and not alone.warnings


async def test_a_worktree_from_creation_to_merge_and_removal(project):
    sh(project, "echo dirty > e")
    index = (project / ".git/index").read_bytes()
    worktree, inside, created = await branch_off(project / "src")
    assert inside == Path(worktree.path, "src")
    assert "uncommitted" in created.warnings[0]
    assert sh(inside, "cat ../e; git status --porcelain") == "e"

    script = (
        r"cd ..; rm b; mkdir b; echo 1 > b/x; echo 2 > $'\xff'; echo 3 > ':(top)*'; touch x.log"
    )
    first = await turn(inside, f"{script}; mv src lib; ln -s lib src", worktree)
    assert first.changes["lib/f"] == "src/f" and not first.warnings
    second = await turn(inside, "echo own > ../a; git commit -qam Own; echo more > ../c", worktree)
    assert second.changes == {"a": "modified", "c": "modified"}
    assert (await turn(inside, "true", worktree)).changes == {}
    assert sh(inside, "git status --porcelain; git log --format=%an main..").split() == ["Test"] * 3
    assert (project / ".git/index").read_bytes() == index
    assert sh(project, "git rev-list --count HEAD; git status --porcelain") == "1\n M e"

    commands = second.facts["worktree"]
    assert commands == created.facts["worktree"]
    sh("/", f"{commands['merge']}; {commands['remove']}")
    assert (
        sh(project, "cat a b/x c; git branch --format='%(refname:short)'") == "own\n1\nmore\nmain"
    )
    assert not inside.exists()


async def test_the_agent_cannot_redirect_the_commit(project):
    sh(project, "git clone -q . ../decoy; rm ~/.gitconfig")
    worktree, inside, _ = await branch_off(project)
    decoy, main = project.parent / "decoy/.git", sh(project, "git rev-parse main")
    untouched = contents(decoy)
    script = f"""git symbolic-ref refs/heads/{worktree.branch} refs/heads/main; echo x > a
        git init -q nested; echo {decoy} > "{worktree.git_dir}/commondir"
        echo gitdir: {decoy} > .git"""
    first = await turn(inside, script, worktree)
    second = await turn(inside, "echo y > b", worktree)
    assert second.changes == {"b": "modified"}
    assert "nested/" in first.warnings[-1]
    assert sh(project, f"git diff --name-only main {worktree.branch}").split() == ["a", "b"]
    assert sh(project, "git rev-parse main") == main
    assert contents(decoy) == untouched


async def test_a_worktree_that_left_its_branch_or_lost_it(project):
    worktree, inside, _ = await branch_off(project)
    left = await turn(inside, "git switch -qc own; echo x > a", worktree)
    assert "has left" in left.warnings[0]
    assert sh(project, f"git show {worktree.branch}:a own:a") == "x\na"
    for script in (f"git switch -q {worktree.branch}", "git switch -q main; git branch -qD @{-1}"):
        sh(project, script)
        report = await turn(inside, "echo x >> b", worktree)
        assert "not committed" in report.warnings[0] and report.changes == {"b": "modified"}


async def test_lfs_files_are_real_in_the_worktree_and_pointers_in_the_commit(project):
    sh(
        project,
        "git lfs install; git lfs track '*.bin'; echo old > x.bin; git add .; git commit -m x",
    )
    assert (await turn(project, "touch x.bin")).changes == {}
    worktree, inside, _ = await branch_off(project)
    report = await turn(inside, "grep -q old x.bin; echo new > x.bin", worktree)
    assert report.changes == {"x.bin": "modified"} and not report.warnings
    assert "git-lfs.github.com" in sh(project, f"git show {worktree.branch}:x.bin")
    sh(project, report.facts["worktree"]["merge"])
    assert (project / "x.bin").read_text() == "new\n"


async def test_a_file_that_a_filter_would_encrypt_is_not_committed_in_the_clear(project):
    sh(project, "git config filter.crypt.clean base64; echo '*.key filter=crypt' > .gitattributes")
    sh(project, "git add .; git commit -qm crypt")
    worktree, inside, _ = await branch_off(project)
    report = await turn(inside, "echo secret > new.key; echo x > a", worktree)
    assert report.warnings[0].endswith("new.key")
    assert sh(project, f"git diff --name-only main {worktree.branch}") == "a"


async def test_a_worktree_that_cannot_be_made_is_refused_and_leaves_nothing(project):
    sh(project, "mkdir ../plain; git init -q ../unborn")
    sh(project, "rm -f .git/objects/$(git rev-parse :a | sed 's|..|&/|')")
    for folder, code in (
        ("plain", "needs_commit"),
        ("unborn", "needs_commit"),
        (project, "failed"),
    ):
        with pytest.raises(ToolError) as refusal:
            await branch_off(project.parent / folder)
        assert refusal.value.code == f"worktree_{code}"
    assert sh(project, "git branch; git worktree list | wc -l; ls ~/trees") == "* main\n1"
