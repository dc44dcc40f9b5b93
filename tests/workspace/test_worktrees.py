"""Worktrees, from their making to apply and discard."""

import os
from pathlib import Path

import msgspec
import pytest
import trio

from mcp_agents import workspace
from mcp_agents.errors import ToolError
from mcp_agents.workspace import actions, store
from tests.support.checkouts import apply, branch_off, contents, diff, discard, sh, turn, undo


def assert_no_trace(project):
    listed = sh(project, "git branch; git worktree list | wc -l").split()
    assert listed == ["*", "main", "1"]
    assert not list(Path.home().glob(".local/share/mcp-agents/worktrees/*/*"))
    assert not workspace.all_worktrees() and not list(store.folder("worktrees").glob("*"))


async def test_a_worktree_starts_from_the_files_as_they_are(project):
    sh(
        project,
        r"""git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library
        echo local/ >> .gitignore; git commit -qam More; git clone -q . nested
        printf '\xef\xbb\xbfkept.log\r\nlocal/\r\n' > .worktreeinclude; mkdir local
        echo dirty | tee a new library/a kept.log other.log local/x; rm b; git mv c moved
        chmod +x d; ln -s a link; git update-index --assume-unchanged e; echo mine > e""",
    )
    objects, index = contents(project / ".git/objects"), (project / ".git/index").read_bytes()
    worktree, inside, created = await branch_off(project / "src")
    top = Path(worktree.path)
    assert inside == top / "src"
    left_out = ("other.log", "nested/")
    expected = {
        path: file for path, file in contents(project).items() if not path.startswith(left_out)
    }
    assert contents(top) == expected
    assert created.warnings[0].endswith(": nested/")
    assert sh(top, "git diff --name-only").split() == ["a", "b", "c", "d"]
    assert (await turn(inside, "true", worktree)).changes == {}
    assert contents(project / ".git/objects") == objects
    assert (project / ".git/index").read_bytes() == index

    await turn(top, "echo x | tee library/b e", worktree)
    assert (await apply(worktree)).changes == {"e": "modified", "library/b": "modified"}


async def test_what_is_hidden_from_agents_is_not_copied_into_a_worktree(project):
    os.environ["XDG_STATE_HOME"] = str(project / "state")
    sh(project, "mkdir login; echo hush | tee login/auth.json token; git add token; touch notes")
    _, inside, created = await branch_off(project, hidden=[project / "login", project / "token"])
    assert not {"login", "token", "state"} & set(os.listdir(inside))
    assert (inside / "notes").exists() and not created.warnings


async def test_a_setup_that_makes_git_hang_ends_in_an_error(project, monkeypatch):
    worktree, inside, _ = await branch_off(project)
    sh(inside, "mkfifo src/.gitignore")
    monkeypatch.setattr(actions, "SCAN_SECONDS", 0.2)
    with pytest.raises(ToolError, match="git took over") as refusal:
        await workspace.accept_setup(worktree)
    assert refusal.value.code == "worktree_failed"


async def test_apply_stays_inside_a_connections_boundary(project):
    worktree, inside, _ = await branch_off(project)
    await turn(inside, "echo new | tee above src/below", worktree)
    report = await apply(worktree, may_write=lambda path: path.is_relative_to(project / "src"))
    assert report.changes == {"src/below": "added"} and not (project / "above").exists()
    assert report.warnings[0].endswith("outside this connection's project: above")


async def test_apply_brings_only_the_agents_work_and_commits_nothing(project):
    sh(project, "seq 9 > a; git commit -qam Long; echo dirty >> a; echo hush | tee notes key")
    worktree, inside, _ = await branch_off(project)
    script = """(echo top; cat a) > x; mv x a; rm b; mkdir b; echo 1 > b/x; echo more >> notes
        echo KEY=hush > .env; echo hush > new.key; echo x > out.log; mv src lib
        mkdir -p venv/lib __pycache__; touch venv/pyvenv.cfg venv/lib/x.py __pycache__/x.pyc"""
    title = "Fix the\n\x1b[31mparser " + "and more " * 9
    report = await turn(
        inside, script, worktree, title=title, may_read=lambda p: p.suffix != ".key"
    )
    assert report.warnings == [
        "apply brings these, but the branch lacks them: .env, a, new.key, notes"
    ]
    subject = sh(project, f"git log -1 --format=%s {worktree.branch}")
    assert subject.startswith("Fix the parser and more") and len(subject) <= 72
    committed = sh(project, f"git diff --no-renames --name-only main {worktree.branch}")
    assert committed.split() == ["b", "b/x", "lib/f", "src/f"]
    everything = sh(project, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
    assert "hush" not in everything and "dirty" not in everything

    sh(project, "echo later >> a; echo mine > out.log; rm key")
    before, log = contents(project), sh(project, "git log; git ls-files --stage")
    applied = await apply(worktree)
    assert applied.changes == {
        ".env": "added",
        "a": "modified",
        "b": "deleted",
        "b/x": "added",
        "lib/f": "src/f",
        "new.key": "added",
        "notes": "modified",
    }
    assert applied.warnings == ["not applied, as the checkout has its own: out.log"]
    assert sh(project, "head -1 a; tail -2 a") == "top\ndirty\nlater"
    assert sh(project, "git log; git ls-files --stage") == log
    await undo(applied)
    assert contents(project) == before

    discarded = await discard(worktree)
    assert_no_trace(project)
    assert b"+top" in (await diff(report))[0] and b"+top" in (await diff(discarded))[0]
    await discard(worktree)
    with pytest.raises(ToolError, match="has been removed"):
        await apply(worktree)


async def test_each_apply_brings_what_is_not_yet_in_the_checkout(project):
    worktree, inside, _ = await branch_off(project)
    await turn(inside, "echo one | tee a b c new", worktree)
    await apply(worktree)
    assert (await apply(worktree)).changes == {}
    sh(project, "echo polished > c")
    await turn(inside, "echo two > a; echo b > b; rm new", worktree)
    second = await apply(worktree)
    assert sh(project, "cat a b c; ls new* 2>&- || true") == "two\nb\npolished"
    await undo(second)
    assert sh(project, "cat a b new") == "one\none\none"
    sh(project, "echo mine > a")
    before = contents(project)
    with pytest.raises(ToolError) as refusal:
        await apply(worktree)
    assert (refusal.value.code, refusal.value.fields) == ("apply_conflict", {"conflicts": ["a"]})
    assert contents(project) == before
    sh(project, "echo one > a")
    assert (await apply(worktree)).changes == second.changes


async def test_no_ignored_file_is_deleted_unless_it_was_named_first(project):
    sh(project, "printf 'out/\ncache/\n' >> .gitignore")
    worktree, inside, _ = await branch_off(project)
    script = "mkdir out cache; sleep 0.02; touch out/report.csv cache/{CACHEDIR.TAG,x}"
    report = await turn(inside, script, worktree)
    assert report.warnings[0].endswith(": out/report.csv")
    assert (await apply(worktree)).warnings == report.warnings
    assert not await workspace.discard_if_unused(worktree)
    sh(inside, "touch out/mine.csv; chmod 500 out")
    with pytest.raises(ToolError, match=r"out/mine\.csv") as refusal:
        await discard(worktree)
    assert refusal.value.code == "discard_would_lose_files" and (inside / "out/mine.csv").exists()
    assert (await discard(worktree)).warnings[0].endswith("out/mine.csv, out/report.csv")
    assert_no_trace(project)


async def test_no_worktree_without_work_in_it_is_left(project):
    sh(project, "echo dirty > a")
    delay = 0.001
    while True:  # The call is cancelled ever later, until it gets through.
        with trio.move_on_after(delay):
            worktree, inside, _ = await branch_off(project)
            break
        assert_no_trace(project)
        delay = max(1.5 * delay, 0.01)
    assert delay > 0.001
    await turn(inside, "echo x > b", worktree)
    assert not await workspace.discard_if_unused(worktree)
    await discard(worktree)
    worktree, inside, _ = await branch_off(project)
    await turn(inside, "true", worktree)
    assert await workspace.discard_if_unused(worktree)
    assert_no_trace(project)


async def test_a_worktree_of_version_1_is_listed_continued_applied_and_discarded(project):
    top = Path.home() / ".local/share/mcp-agents/worktrees/project/0123abcd"
    sh(project, f"git worktree add -qb mcp-agents-0123abcd {top}; echo x > e; git commit -qam On")
    sh(top, "echo old > a; git commit -qam 'Save the work of a delegated turn'")
    stored = {
        "path": str(top),
        "branch": "mcp-agents-0123abcd",
        "git_dir": f"{project}/.git/worktrees/0123abcd",
        "common_dir": f"{project}/.git",
        "origin": str(project),
    }
    worktree = msgspec.convert(stored, workspace.Worktree)
    assert [each.worktree for each in workspace.all_worktrees()] == [worktree]
    assert (await turn(top, "echo new > b", worktree)).changes == {"b": "modified"}
    assert (await apply(worktree)).changes == {"a": "modified", "b": "modified"}
    assert sh(project, "cat a b e") == "old\nnew\nx"
    await discard(worktree)
    assert_no_trace(project)


async def test_the_agent_cannot_redirect_the_commit_or_the_discard(project):
    sh(project, "git clone -q . ../decoy; rm ~/.gitconfig")
    worktree, inside, _ = await branch_off(project)
    decoy, main = project.parent / "decoy/.git", sh(project, "git rev-parse main")
    untouched = contents(decoy)
    script = f"""git symbolic-ref refs/heads/{worktree.branch} refs/heads/main; echo x > a
        git init -q nested; echo {decoy} > "{worktree.git_dir}/commondir"
        echo gitdir: {decoy} > .git; ln -s {decoy} link.log"""
    first = await turn(inside, script, worktree)
    second = await turn(inside, "echo y > b", worktree)
    assert second.changes == {"b": "modified"}
    assert "nested/" in first.warnings[0]
    assert sh(project, f"git diff --name-only main {worktree.branch}").split() == ["a", "b"]
    await discard(worktree)
    assert sh(project, "git rev-parse main") == main
    assert contents(decoy) == untouched


async def test_a_worktree_that_left_its_branch_lost_it_or_lost_its_folder(project):
    worktree, inside, _ = await branch_off(project)
    left = await turn(inside, "git switch -qc own; echo x > a", worktree)
    assert "has left" in left.warnings[0]
    assert sh(project, f"git show {worktree.branch}:a own:a") == "x\na"
    for script in (f"git switch -q {worktree.branch}", "git switch -q main; git branch -qD @{-1}"):
        sh(project, script)
        report = await turn(inside, "echo x >> b", worktree)
        assert "not on its branch" in report.warnings[0] and report.changes == {"b": "modified"}

    worktree, inside, _ = await branch_off(project)
    moved = project.rename(project.with_name("moved"))
    with pytest.raises(ToolError, match="its repository has left"):
        await discard(worktree)
    moved.rename(project)
    sh(project, f"rm -r {inside}; git worktree prune; git switch -q {worktree.branch}")
    assert "stays" in (await discard(worktree)).warnings[0]
    assert sh(project, "git branch --show-current; git status --short") == worktree.branch


async def test_files_under_a_filter_are_real_in_the_worktree_and_after_apply(project):
    sh(
        project,
        """git lfs install; git lfs track '*.bin'; git config filter.crypt.clean base64
        echo '*.key filter=crypt' >> .gitattributes; echo old | tee x.bin x.key
        git add .; git commit -m Filtered""",
    )
    worktree, inside, _ = await branch_off(project)
    report = await turn(inside, "echo new | tee -a x.bin x.key y.key", worktree)
    assert report.warnings[0].endswith("lacks them: x.key, y.key")
    assert sh(project, f"git diff --name-only main {worktree.branch}") == "x.bin"
    assert "git-lfs.github.com" in sh(project, f"git show {worktree.branch}:x.bin")
    await apply(worktree)
    assert sh(project, "cat x.bin x.key") == "old\nnew\nold\nnew"
    assert sh(project, "git add x.key; git show :x.key | base64 -d") == "old\nnew"


async def test_a_worktree_that_cannot_be_made_is_refused_and_leaves_nothing(project):
    sh(project, "mkdir ../plain; git init -q ../unborn; echo damaged > .git/index")
    for folder, code in (
        ("plain", "needs_commit"),
        ("unborn", "needs_commit"),
        (project, "failed"),
    ):
        with pytest.raises(ToolError) as refusal:
            await branch_off(project.parent / folder)
        assert refusal.value.code == f"worktree_{code}"
    assert_no_trace(project)
    assert not os.listdir(store.folder("scratch"))
