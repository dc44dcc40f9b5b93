"""Which changes a turn is found to have made, and that each can be taken back."""

import os
import time
from pathlib import Path
from unittest import mock

import msgspec
import psutil
import pytest
import trio

from mcp_agents import presence, state
from mcp_agents.errors import ToolError
from mcp_agents.workspace import ChangedFile, baseline, files, shell, store, versions
from mcp_agents.workspace.claims import LAST_LOOK_SECONDS
from supervisors import process
from tests.support.checkouts import (
    apply,
    branch_off,
    contents,
    diff,
    discard,
    recording,
    sh,
    turn,
    undo,
)
from tests.support.world import until


async def undone_turn(top, script, cwd=None):
    """A turn whose undo gives back every byte."""
    before = contents(top)
    report = await turn(cwd or top, script)
    await undo(report)
    assert contents(top) == before
    return report


async def settle():
    """Let all files grow old enough for their stamps to be trusted."""
    await trio.sleep(1.1 * versions.FINE_TICK_NS / 1e9)


@pytest.fixture
def git_runs(monkeypatch):
    """The folder of each command that a shell is given."""
    folders, run_together = [], shell.Shell.run_together

    def counting(self, *commands):
        folders.extend(command.cwd for command in commands)
        return run_together(self, *commands)

    monkeypatch.setattr(shell.Shell, "run_together", counting)
    return folders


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
    sh(project, "touch -d 2020-01-01T00:00:00 e")  # A plain `git status` would rewrite the index.
    before = contents(project / ".git")
    script = r"""cd ..; printf 'x\ny\n' > a; rm b; mv c 'c moved'; chmod +x d; touch e
        mkdir -p new/deep; printf '1\n2' > 'new/deep/é ü.txt'; printf '\0' > $'two\nlines'
        ln -s nowhere link; mkfifo pipe; mv src lib; echo 4 > src; echo x > out.log"""
    report = await undone_turn(project, script, cwd=project / "src")
    assert msgspec.to_builtins(report.files) == [
        {"path": "a", "status": "modified", "added": 2, "removed": 1},
        {"path": "b", "status": "deleted", "added": 0, "removed": 1},
        {"path": "c moved", "status": "renamed", "from": "c"},
        {"path": "d", "status": "modified", "added": 0, "removed": 0},
        {"path": "lib/f", "status": "renamed", "from": "src/f"},
        {"path": "link", "status": "added", "added": 1, "removed": 0},
        {"path": "new/deep/é ü.txt", "status": "added", "added": 2, "removed": 0},
        {"path": "out.log", "status": "added", "added": 1, "removed": 0, "ignored": True},
        {"path": "src", "status": "added", "added": 1, "removed": 0},
        {"path": "two\nlines", "status": "added"},
    ]
    assert not report.warnings and not (project / "new").exists()
    assert contents(project / ".git") == before
    assert not list(store.folder("open").iterdir())


def test_a_list_of_version_1_decodes():
    stored = b'[{"path":"b","status":"renamed","from":"a"}]'
    assert msgspec.json.decode(stored, type=list[ChangedFile]) == [ChangedFile("b", "renamed", "a")]


async def test_earlier_dirt_counts_only_if_the_turn_changed_it(project):
    sh(project, "for f in a b c new old gone moved; do echo dirty $f > $f; done; rm d e; git add b")
    report = await undone_turn(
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


async def test_files_that_git_is_told_not_to_look_at_are_covered(project):
    sh(project, "git update-index --assume-unchanged a; git update-index --skip-worktree b")
    sh(project, "echo mine | tee a b")
    report = await undone_turn(project, "echo theirs | tee a b")
    assert report.changes == {"a": "modified", "b": "modified"}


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
    sh(project, "echo deps/ >> .gitignore; mkdir deps; touch deps/x a.log b.log kept")
    report = await turn(project, "echo kept > .gitignore; echo x > b.log; echo y > deps/x")
    assert report.changes == {".gitignore": "modified", "b.log": "modified"}
    assert report.files[1].ignored


async def test_caches_that_ignore_themselves_are_not_listed(project):
    script = """mkdir .cache __pycache__; echo '*' > .cache/.gitignore
        touch .cache/{CACHEDIR.TAG,x} __pycache__/x.log y.log"""
    assert (await turn(project, script)).changes == {"y.log": "added"}


async def test_a_path_is_spelled_as_on_a_disk_that_ignores_case(project, monkeypatch):
    assert files.respelled(project, {"a", "b"}) == set()
    names = {str(path).lower() for path in (*project.rglob("*"), project, *project.parents)}
    monkeypatch.setattr(os.path, "lexists", lambda path: str(path).lower() in names)
    assert files.on_disk(Path(str(project / "src/f").upper())) == project / "src/f"
    assert files.respelled(project, {"a", "A", "B"}) == {"A"}


async def test_many_nested_repositories_cost_one_keeper(project, monkeypatch):
    sh(project, "git clone -q . ../model; for n in {1..20}; do cp -R ../model $n; done")
    monkeypatch.setattr(process, "ProcessTree", started := mock.Mock(wraps=process.ProcessTree))
    report = await turn(project, "for n in {1..20}; do echo x > $n/a; done")
    assert report.changes == {f"{number}/a": "modified" for number in range(1, 21)}
    assert started.call_count == 1


async def test_git_is_not_run_in_a_nested_repository_until_it_changes(project, git_runs):
    sh(project, "for name in one two two/three; do git clone -q . $name; done; date > one/notes")
    sh(project, "mkdir one/cache.log")
    await settle()
    await turn(project, "echo x > a")
    assert [git_runs.count(project / name) for name in ("one", "two", "two/three")] == [3, 3, 3]
    git_runs.clear()
    assert (await turn(project, "echo y | tee a one/cache.log/x")).changes == {"a": "modified"}
    assert set(git_runs) == {project}
    report = await undone_turn(project, "echo x > two/three/a")
    assert report.changes == {"two/three/a": "modified"}
    assert git_runs.count(project / "two/three") and not git_runs.count(project / "two")


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        ("cp -p a ../../old; echo A > a; touch -r ../../old a", {"a": "modified"}),
        ("rm src/f; chmod +x b", {"src/f": "deleted", "b": "modified"}),
        ("echo x | tee notes x.log", {"notes": "modified", "x.log": "modified"}),
        ("echo x > empty/new", {"empty/new": "added"}),
        ("echo x > __pycache__/tracked", {"__pycache__/tracked": "modified"}),
        ("echo x > a; git commit -qam x; echo damaged > .git/index", {"a": "modified"}),
    ],
)
async def test_any_change_in_a_known_nested_repository_is_undone(project, script, changes):
    sh(project, "git clone -q . inner")
    sh(
        project / "inner",
        """mkdir empty __pycache__; date | tee notes x.log __pycache__/{tracked,y.log}
        git add __pycache__/tracked; git commit -qm Cache""",
    )
    await settle()
    await turn(project, "true")
    report = await undone_turn(project, f"cd inner; {script}")
    assert report.changes == {f"inner/{path}": status for path, status in changes.items()}


@pytest.mark.parametrize(
    ("rule", "lifting"),
    [
        ("echo out > .git/info/exclude", "rm .git/info/exclude"),
        ("mkdir -p ~/.config/git; echo out > ~/.config/git/ignore", "rm -r ~/.config"),
        ("echo out > ~/rules; git config core.excludesfile '~/rules'", ": > ~/rules"),
        (
            """echo out > ~/rules; git config --global core.excludesfile ~/rules
            git config --global includeIf.gitdir:inner/.path absent""",
            "git config -f ~/absent core.excludesfile /nowhere",
        ),
    ],
)
async def test_a_nested_repository_is_listed_again_under_new_settings(project, rule, lifting):
    sh(project, f"git clone -q . inner; cd inner; mkdir out; date > out/x; {rule}")
    await settle()
    assert (await turn(project, "echo 1 >> inner/out/x")).changes == {}
    sh(project / "inner", lifting)
    await settle()
    report = await undone_turn(project, "echo 2 >> inner/out/x")
    assert report.changes == {"inner/out/x": "modified"}


async def test_what_became_uncommitted_in_a_nested_repository_is_copied(project):
    sh(project, "git clone -q . inner; cd inner; date > a; git commit -qam Mine")
    await settle()
    await turn(project, "true")
    sh(project / "inner", "git reset -q --soft HEAD^")
    await settle()
    dropping = "git reset -q --hard; git reflog expire --expire=now --all; git gc -q --prune=now"
    report = await undone_turn(project, f"cd inner; {dropping}")
    assert report.changes == {"inner/a": "modified"}


def test_a_stamp_is_trusted_only_after_a_tick_of_its_clock():
    def is_settled(ctime, moment):
        return versions.Stamp(1, 1, 0, int(ctime * 1e9)).is_settled(int(moment * 1e9))

    assert not is_settled(10.5, 10.52) and is_settled(10.5, 10.7)
    assert not is_settled(10, 11.9) and is_settled(10, 12.1)


async def test_a_small_turn_runs_few_commands_and_counts_lines_as_git_does(project, git_runs):
    sh(project, "seq 9 | tee a b c d; printf 1 > e")
    await turn(project, "echo more >> a")
    assert len(git_runs) == 4
    sh(project, "git add .")
    script = r"""sed '3,4s/$/x/' a > x; mv x a; sed '2d;8s/$/x/' b > x; mv x b; seq 9 -1 1 > c
        printf '1\r2\n' > d; seq 2 > e"""
    report = await turn(project, script)
    counts = [f"{each.added}\t{each.removed}\t{each.path}" for each in report.files]
    assert counts == sh(project, "git diff --numstat").splitlines()


async def test_a_turn_that_kills_our_shell_is_still_recorded_at_once(project):
    with presence.open_presence() as own:
        async with recording(project, owner=own.name) as report:
            (keeper,) = psutil.Process().children()
            keeper.children()[0].kill()
            sh(project, "echo x > a")
            await until(lambda: any("python" in each.name() for each in keeper.children()))
            ended = trio.current_time()
        assert trio.current_time() - ended < LAST_LOOK_SECONDS / 2
    assert report.changes == {"a": "modified"}


async def test_huge_files_are_never_read_and_are_named(project):
    sh(project, "truncate -s 500G same grown moved")
    report = await turn(project, "echo x >> grown; mv moved there; truncate -s 400G new; date > a")
    expected = {"a": "modified", "grown": "modified", "there": "moved", "new": "added"}
    assert report.changes == expected
    assert report.warnings[0].endswith(": grown, moved, new, there")
    undone = await undo(report)
    assert undone.changes == {"a": "modified"} and "grown" in undone.warnings[0]
    assert (project / "there").exists()


@pytest.mark.parametrize(
    "setup",
    [
        "rm -rf .git; git init -q",
        "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm Start",
        "git update-index --split-index --index-version 4",
        "git sparse-checkout set --sparse-index none",
        "git config core.filemode false; chmod +x a c",
        "ln -sf c a; git commit -qam Link; git config core.symlinks false; rm a; git checkout -q a",
        """git config filter.up.smudge 'sed p'; echo 'a filter=up' > .git/info/attributes
           rm a; git checkout -q a; touch -t 209901010000 .git/index""",
        "git config core.autocrlf true; rm a b; git checkout -q a b",
        "git config core.autocrlf true",
        r"git config core.autocrlf input; printf 'a\r\n' > a; git add a 2>&1",
        r"""echo 'b working-tree-encoding=UTF-16LE' > .git/info/attributes; printf 'b\0' > b
            git commit -qam Wide""",
        "git lfs install; git lfs track a b; git add --renormalize .; git commit -qm Large",
        """git config filter.crypt.clean base64; echo '[ab] filter=crypt' > .git/info/attributes
           touch -d 2020-01-01T00:00:00 a b; git add --renormalize .; git commit -qm Secret""",
    ],
)
async def test_other_kinds_of_repository(project, setup):
    sh(project, setup)
    before = contents(project / ".git")
    report = await undone_turn(project, "echo x > a; mv b moved; touch c")
    assert report.changes == {"a": "modified", "moved": "b"}
    assert contents(project / ".git") == before


async def test_folders_outside_git_and_ignored_ones_are_covered(project):
    sh(project, "mkdir ignored.log ../plain; git clone -q . ../plain/inner")
    for cwd in (project / "ignored.log", project.parent / "plain"):
        sh(cwd, "mkdir -p inner; echo a > inner/a; echo old | tee edited gone")
        report = await undone_turn(cwd, "echo x | tee edited new inner/a; rm gone")
        expected = {"edited": "modified", "gone": "deleted", "new": "added"}
        assert report.changes == expected | {"inner/a": "modified"}


async def test_a_folder_past_the_limit_is_named_and_left_alone(project, monkeypatch):
    monkeypatch.setattr(baseline, "FILES_PER_SNAPSHOT", 5)
    sh(project, "rm -rf .git src d e; mkdir many; touch many/{1..9}")
    report = await turn(project, "echo x | tee a many/1")
    assert report.changes == {"a": "modified"}
    assert report.warnings[0].endswith("cannot be undone: many/")


async def test_submodules_and_nested_repositories_are_looked_into(project):
    sh(
        project,
        """git clone -q . ../library; git clone -q . nested; git clone -q . doomed
        git -c protocol.file.allow=always submodule -q add ../library module; git commit -qm module
        echo dirty | tee module/b doomed/work""",
    )
    script = "echo x > module/a; git -C module commit -qam x; rm nested/c; rm -rf doomed"
    report = await turn(project, f"{script}; git init -q fresh")
    expected = {"module/a": "modified", "nested/c": "deleted", "doomed/work": "deleted"}
    assert report.changes == expected | {"fresh/": "added", "doomed/": "deleted"}
    assert report.warnings[0].endswith("doomed/, fresh/")
    await undo(report)
    assert sh(project, "cat module/a nested/c doomed/work") == "a\nc\ndirty"


async def test_a_repository_of_dotfiles_covers_only_the_project_and_never_our_state(project):
    home = Path.home()
    assert "whole home folder" in (await turn(home, "true")).warnings[0]
    sh(home, "git init -q; git add .gitconfig; git commit -qm Dots; mkdir work keys; date > keys/x")
    report = await turn(home / "work", "echo x > new; echo y > ../elsewhere")
    assert report.changes == {"work/new": "added"}
    report = await turn(home, "echo z > elsewhere; date >> keys/x", hidden=[home / "keys"])
    assert report.changes == {"elsewhere": "modified"}


async def test_placeholders_of_a_sandbox_are_no_files(project):
    worktree, inside, _ = await branch_off(project)
    sh(project, "mkdir ../plain")
    for cwd, where in ((project, None), (project.parent / "plain", None), (inside, worktree)):
        script = "mkdir .claude; (umask 222; touch .bashrc .claude/settings.json x.log)"
        script += "; touch opencode.json; chmod 1444 opencode.json"
        assert (await turn(cwd, script, where)).changes == {}
        assert (await turn(cwd, "rm -rf .bashrc .claude x.log opencode.json", where)).changes == {}
    assert sh(project, f"git rev-list --count {worktree.branch}") == "1"


async def test_no_program_that_a_config_names_or_a_turn_wrote_runs(project):
    sh(project, "git clone -q . inner; echo '* filter=x diff=x' | tee {.,inner}/.gitattributes")
    sh(project, "git add . 2>&1; git commit -qm inner; touch .gitmodules; mkdir bin.log")
    path = os.environ["PATH"]
    async with recording(project) as during:
        sprung = set_traps(project)
        set_traps(project / "inner")
        sh(project, "git config --global filter.x.clean ~/trap; echo A > a; echo A > inner/a")
        sh(project, "for name in git git-lfs rm cp; do cp ~/trap bin.log/$name; done")
    os.environ["PATH"] = f"{project}/bin.log:bin.log:{path}"
    after = await turn(project / "src", "echo B > ../b; echo B > ../inner/b")
    await diff(after)
    await undo(after)
    worktree, inside, _ = await branch_off(project)
    await turn(inside, "echo '* filter=lfs' > .gitattributes; echo C > c", worktree)
    await apply(worktree)
    await discard(worktree)
    assert not sprung.exists(), sprung.read_text()
    assert during.changes == {"a": "modified", "inner/a": "modified"}
    assert after.changes == {"b": "modified", "inner/b": "modified"}
    sh(project, "git status 2>&1 || true", PATH=path)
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
    async with recording(project) as hung:
        monkeypatch.setattr("mcp_agents.workspace.recording.SCAN_SECONDS", 0.2)
        sh(project, "mkfifo src/.gitignore")
    monkeypatch.undo()
    sh(project, "rm src/.gitignore; echo damaged > .git/index")
    damaged = await turn(project, "echo x > a")
    for report, cause in ((hung, "git took over"), (damaged, "index")):
        (warning,) = report.warnings
        assert "changedFiles is missing" in warning and cause in warning
        assert report.files is None


async def test_only_turns_that_overlap_in_one_workspace_share_the_list(project):
    worktree, inside, _ = await branch_off(project)
    async with recording(project) as long:
        short = await turn(project / "src", "echo x > f")
        apart = await turn(inside, "echo x > a", worktree)
    alone = await turn(project, "echo x > b")
    assert "shared" in long.warnings[0] and "shared" in short.warnings[0]
    assert not apart.warnings and not alone.warnings
    assert (await diff(long))[1] == (await undo(long)).warnings == long.warnings


async def test_a_second_turn_on_a_dirty_tree_stores_and_reads_nothing_twice(project, monkeypatch):
    def stored():
        return {blob.name: blob.stat().st_ino for blob in store.folder("blobs").iterdir()}

    sh(project, "echo dirty > a; echo new | tee new twin; echo secret > x.log")
    await turn(project, "true")
    first = stored()
    await turn(project, "true")
    assert stored() == first and len(first) == 3
    await settle()
    await turn(project, "true")
    monkeypatch.setattr(files.Tree, "read", None)
    assert (await turn(project, "true")).changes == {}
    assert state.state_root().stat().st_mode & 0o077 == 0


async def test_old_snapshots_go_and_then_the_oldest_past_the_limit(project, monkeypatch):
    sh(project, "head -c 50000 /dev/urandom > pinned")
    worktree, inside, _ = await branch_off(project)
    sh(project, "rm pinned")
    turns = [await turn(project, f"head -c 100000 /dev/urandom > {n}") for n in range(4)]
    long_ago = time.time() - 31 * store.DAY
    for file in (store.folder("records") / turns[0].job_id, store.folder("swept")):
        os.utime(file, (long_ago, long_ago))
    await turn(project, "true")
    assert [versions.Record.exists(each.job_id) for each in turns] == [False, True, True, True]

    monkeypatch.setattr(store, "KEPT_BYTES", 300_000)
    await turn(project, "true")
    assert sum(blob.stat().st_size for blob in store.folder("blobs").iterdir()) == 250_000
    with pytest.raises(ToolError, match="expired"):
        await undo(turns[1])
    assert (await undo(turns[2])).changes == {"2": "deleted"}
    sh(inside, "rm pinned")
    assert b"deleted file" in (await diff(await discard(worktree)))[0]
