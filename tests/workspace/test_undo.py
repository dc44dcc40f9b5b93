"""Diff and undo."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from mcp_agents.errors import ToolError
from mcp_agents.workspace import restore, store
from mcp_agents.workspace.claims import Claim
from mcp_agents.workspace.stand_in import StandIn
from tests.support.checkouts import (
    Report,
    apply,
    branch_off,
    contents,
    diff,
    open_project,
    recording,
    sh,
    turn,
    undo,
)
from tests.support.world import REPOSITORY

ODD_NAMES = ["a", "b", "x.log", "é ü", 'q"\\*', "two\nlines", "-n", ":(top)"]
if sys.platform == "linux":  # Other systems refuse a name that is not UTF-8.
    ODD_NAMES.append("\udcff")
PATHS = st.lists(st.sampled_from(ODD_NAMES[:2]), max_size=2).flatmap(
    lambda folders: st.sampled_from(ODD_NAMES).map(lambda name: "/".join([*folders, name]))
)
BYTES = st.sampled_from([b"", b"one\n", b"one\ntwo", b"dos\r\n", b"\xe9\n"]) | st.binary(max_size=9)
FILES = st.tuples(st.sampled_from(["file", "program"]), BYTES) | st.tuples(
    st.just("link"), st.sampled_from(["a", "..", "/nowhere"])
)
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["write", "delete", "move", "chmod"]), st.integers(0, 99), PATHS, FILES
    ),
    min_size=4,
    max_size=12,
)


def edit(top, edits):
    """Each is done to an existing file or folder, or makes room for a new file by force."""

    def clear(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()

    for action, number, name, (kind, content) in edits:
        existing = sorted(contents(top).items())
        if existing and (action != "write" or number % 2):
            old_name, old = existing[number % len(existing)]
            clear(top / old_name)
            if action == "delete":
                continue
            if action != "move":
                name = old_name
            if action != "write":
                kind, content = old
            if action == "chmod":
                kind = {"file": "program", "program": "file"}.get(kind, kind)
        for folder in reversed(Path(name).parents[:-1]):
            if (top / folder).is_symlink() or not (top / folder).is_dir():
                clear(top / folder)
                (top / folder).mkdir()
        clear(path := top / name)
        if kind == "link":
            path.symlink_to(content)
        else:
            path.write_bytes(content)
            path.chmod(0o755 if kind == "program" else 0o644)


@settings(
    max_examples=int(os.environ.get("EXAMPLES", 25)),  # Set it for a longer search.
    phases=[Phase.generate],  # To shrink a failure would take many minutes.
    suppress_health_check=list(HealthCheck),
)
@given(EDITS, EDITS, EDITS, st.sampled_from(["git", "git", "plain"]))
def test_any_turn_on_any_tree_is_undone_redone_and_patched(committed, dirt, work, kind):
    async def check(project):
        sh(project, "git rm -rq .; echo '*.log' > .git/info/exclude")
        edit(project, committed)
        sh(project, "git add -A; git commit -qm More --allow-empty")
        if kind == "plain":
            shutil.rmtree(project / ".git")
        edit(project, dirt)
        first = contents(project)
        async with recording(project) as report:
            edit(project, work)
        second = contents(project)
        undone = await undo(report)
        assert contents(project) == first
        redone = await undo(undone)
        assert contents(project) == second
        await undo(redone)
        if patch := (await diff(report))[0]:
            subprocess.run(["git", "apply"], input=patch, cwd=project, check=True)
        assert contents(project) == second

    with tempfile.TemporaryDirectory() as root, open_project(Path(root).resolve()) as project:
        trio.run(check, project)


async def test_undo_keeps_later_edits_and_permissions(project):
    sh(project, "seq 9 | tee a b c; git commit -qam Long; echo key > x.log; chmod 600 x.log c")
    report = await turn(project, "for f in a b c; do (echo top; seq 9) > $f; done; rm x.log")
    sh(project, r"echo mine >> a; chmod +x a; sed 's/$/\r/' b > dos; mv dos b; echo new > new")
    undone = await undo(report)
    assert sh(project, "head -1 a; tail -1 a; cat new x.log") == "1\nmine\nnew\nkey"
    assert (project / "b").read_bytes().startswith(b"1\r\n2\r\n")
    modes = [(project / name).stat().st_mode & 0o711 for name in ("a", "c", "x.log")]
    assert modes == [0o711, 0o600, 0o600]
    assert undone.files[0].removed == 1
    assert (await undo(report)).changes == {}


@pytest.mark.parametrize(
    ("later", "clashes"),
    [
        ("echo mine > a; echo mine >> new", ["a", "new"]),
        ("rm a; echo mine > b", ["a", "b"]),
        ("mkdir b; touch b/mine", ["b"]),
        ("echo mine > src", ["src/f"]),
    ],
)
async def test_a_clash_changes_nothing_and_names_the_files(project, later, clashes):
    report = await turn(project, "echo x | tee a c new; rm -r b src")
    sh(project, later)
    before = contents(project)
    with pytest.raises(ToolError) as refusal:
        await undo(report)
    assert (refusal.value.code, refusal.value.fields) == ("undo_conflict", {"conflicts": clashes})
    assert contents(project) == before
    assert (await undo(report, "c")).changes == {"c": "modified"}


async def test_paths_choose_files_folders_and_whole_renames(project):
    report = await turn(project, "echo x | tee a src/f src/g; mv b moved")
    assert (await diff(report, "./src/"))[0].count(b"diff --git") == 2
    assert (await undo(report, "moved", str(project / "a"))).changes == {
        "a": "modified",
        "b": "moved",
    }
    for path in ("c", "../a", "sr"):
        with pytest.raises(ToolError, match="did not change"):
            await undo(report, path)


async def test_no_link_is_followed_out_of_the_workspace(project):
    sh(project, "mkdir ../outside; echo private > ../outside/f; echo dirty > src/f")
    report = await turn(project, "rm -r src a; ln -s ../outside src; ln -s ../outside/f a")
    assert b"private" not in (await diff(report))[0]
    await undo(report)
    report = await turn(project, "echo private > src/f")
    sh(project, "mv src real; ln -s ../outside src")
    with pytest.raises(ToolError, match="clash"):
        await undo(report)
    sh(project.parent, f'mv "{project}" moved; ln -s moved "{project}"')
    with pytest.raises(ToolError, match="replaced by a link"):
        await undo(report)
    assert sh(project, "cat ../outside/f a") == "private\na"


async def test_a_folder_that_became_a_loop_of_links_comes_back(project):
    before = contents(project)
    looped = await turn(project, "rm -r src; ln -s src src")
    assert looped.changes == {"src": "added", "src/f": "deleted"}
    assert (await undo(await turn(project, "rm src"))).changes == {"src": "added"}
    await undo(looped)
    assert contents(project) == before


async def test_git_applies_a_patch_in_which_a_folder_replaces_a_moved_link(project):
    sh(project, "ln -s a link")
    report = await turn(project, "mv link moved; mkdir link; echo x > link/new")
    after = contents(project)
    await undo(report)
    subprocess.run(["git", "apply"], input=(await diff(report))[0], cwd=project, check=True)
    assert contents(project) == after


async def test_a_model_is_shown_no_ignored_or_denied_content(project):
    sh(project, "echo hush 1 > x.log; echo hush 2 > key; echo hush 3 > y.log; echo hush 4 > later")
    script = "echo more | tee -a x.log key later a; mv y.log open; echo x > .gitignore"
    report = await turn(project, script, may_read=lambda path: path.name != "key")
    patch, (warning,) = await diff(report, may_read=lambda path: path.name != "later")
    assert b"hush" not in patch and b"+more" in patch
    assert warning.endswith("key, later, open, x.log, y.log")
    assert (await diff(report))[0].count(b"hush") == 3


async def test_undo_needs_nothing_of_git_afterwards(project):
    sh(project, "echo staged > a; git add a")
    before = contents(project)
    report = await turn(project, "git reset -q --hard; git gc -q --prune=now; rm b")
    sh(project, "rm -rf .git")
    await undo(report)
    assert contents(project) == before


async def test_undo_and_apply_are_refused_while_a_turn_writes_there(project):
    done = await turn(project, "echo x > a")
    worktree, inside, _ = await branch_off(project)
    async with recording(project / "src") as running:
        for attempt in (undo(done), apply(worktree), diff(running)):
            with pytest.raises(ToolError, match=running.job_id) as refusal:
                await attempt
            assert refusal.value.code == "workspace_busy"
    async with recording(inside, worktree):
        assert (await undo(done)).changes == {"a": "modified"}
        with pytest.raises(ToolError, match="is writing"):
            await apply(worktree)


BRIDGE = """
import sys, trio
from mcp_agents import presence, workspace

async def main():
    with presence.open_presence() as own:
        options = {"job_id": sys.argv[1], "title": "", "owner": own.name}
        async with workspace.record_changes(".", None, None, **options):
            print(flush=True)
            await trio.sleep_forever()

trio.run(main)
"""


@pytest.mark.parametrize("keeper_dies_too", [False, True])
async def test_the_turn_of_a_killed_bridge_is_shown_and_undone(project, keeper_dies_too):
    sh(project, "echo dirty > a")
    before, killed = contents(project), Report()
    argv = [sys.executable, "-c", BRIDGE, killed.job_id]
    with subprocess.Popen(argv, cwd=project, stdout=subprocess.PIPE) as bridge:
        bridge.stdout.readline()
        sh(project, "echo agent | tee a b")
        (keeper,) = psutil.Process(bridge.pid).children()
        if keeper_dies_too:
            keeper.kill()
        bridge.kill()
    await turn(project, "echo later > c")
    patch, warnings = await diff(killed)
    assert b"-dirty\n+agent" in patch and b"later" not in patch
    assert bool(warnings) == keeper_dies_too
    await undo(killed)
    assert contents(project) == before | {"c": ("file", b"later\n")}
    assert not list(store.folder("open").iterdir())


# It kills itself just before the given change to the disk, counted from when the plan is made.
DOOMED = """
import os, sys, trio
from mcp_agents import workspace
from mcp_agents.workspace import restore
from mcp_agents.workspace.stand_in import StandIn
from tests.support.checkouts import Report

def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)

def begin(*arguments, real=restore.Journal.begin):
    sys.addaudithook(count)
    real(*arguments)

async def main(verb, target):
    report = Report()
    if verb == "undo":
        await workspace.undo(target, (), report, job_id=report.job_id)
    else:
        await workspace.apply(workspace.all_worktrees()[0].worktree, report, job_id=report.job_id)

restore.Journal.begin = begin
for line in sys.stdin:
    verb, target, left = line.split()
    left = int(left)
    if not (child := os.fork()):
        trio.run(main, verb, target)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("verb", ["undo", "apply"])
async def test_a_kill_before_any_write_loses_nothing_and_the_next_run_finishes(project, verb):
    sh(project, "seq 9 > a; echo dirty > b")
    work = "(echo top; seq 9) > a; rm -r b src; mkdir b; echo x > b/x; ln -s a src"
    worktree, inside, _ = await branch_off(project)
    report = await (turn(project, work) if verb == "undo" else turn(inside, work, worktree))
    sh(project, "echo mine >> a")

    async def run():
        return await (undo(report) if verb == "undo" else apply(worktree))

    start = contents(project)
    whole = await run()
    goal = contents(project)
    await undo(whole)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", DOOMED], cwd=REPOSITORY, **pipes) as doomed:
        for moment in range(99):
            print(verb, report.job_id, moment, file=doomed.stdin, flush=True)
            status = int(doomed.stdout.readline())
            halfway = contents(project)
            for path, file in halfway.items():
                assert file in (start.get(path), goal.get(path)) or restore.DRAFT in path
            while any(Claim(each).is_held for each in store.folder("open").iterdir()):
                await trio.sleep(0.01)
            again = await run()
            assert contents(project) == goal
            if not again.files:
                break  # It had finished, and only its tidying up was cut short.
            assert status == -signal.SIGKILL
            await undo(again)
            assert contents(project) == start
    assert moment > 8


async def test_files_in_a_folder_that_could_not_be_read_are_not_the_turns(project, monkeypatch):
    def without_roots_powers(git, *arguments, **options):
        command = as_it_is(git, *arguments, **options)
        dropping = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        return command._replace(argv=[*dropping, *command.argv])

    as_it_is = StandIn.command
    if os.geteuid() == 0:
        monkeypatch.setattr(StandIn, "command", without_roots_powers)
    sh(project, """mkdir "db's data"; echo rows > "db's data/table"; echo mine >> src/f""")
    before = contents(project)
    sh(project, "chmod 0 db* src")
    done = await turn(project, "chmod 700 db* src; echo new > new")
    assert done.changes == {"new": "added"}
    assert "db's data/, src/" in done.warnings[0]
    await undo(done)
    assert contents(project) == before
