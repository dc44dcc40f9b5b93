"""What a review is of, and what its prompt holds, on real git and with no agent."""

from pathlib import Path

import pytest

from mcp_agents.agents.api import (
    Answer,
    BaseBranch,
    Capabilities,
    Commit,
    Custom,
    Finding,
    Prompt,
    Uncommitted,
)
from mcp_agents.agents.terms import Denial, Terms
from mcp_agents.errors import ToolError
from mcp_agents.turns import findings, review
from tests.support.checkouts import sh

READER = Capabilities(sandboxes=("read-only",), shell=False)
NATIVE = Capabilities(sandboxes=("read-only",), native_review=True)
ADD_SUBMODULE = """
git init -qb main ../lib; (cd ../lib; echo inner > inner; git add .; git commit -qm Lib)
git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm Submodule
"""


def terms_in(top, cwd=None):
    denials = [Denial(str(top), "**/*.key")]
    return Terms(sandbox="read-only", cwd=cwd or top, top=top, project=top, denials=denials)


async def prepare(top, target=None, able=READER):
    return await review.prepare(Prompt(text="", review=target), top, able, terms_in(top).may_read)


async def refusal(top, target=None):
    with pytest.raises(ToolError) as raised:
        await prepare(top, target)
    return raised.value.code, raised.value.message


async def test_uncommitted_changes_of_every_kind_are_shown_and_the_repository_is_untouched(project):
    sh(project, ADD_SUBMODULE)
    odd = 'a "quoted"\tnäme\nin two lines'
    (project / odd).write_text("ODD\n")
    sh(
        project,
        r"""git mv a moved; echo STAGED >> b; git add b; echo EDITED >> c; rm d e; ln -s b e
        printf 'x\0y' > image.bin; printf 'caf\351\n' > latin; echo NEW > ':(glob)*'
        echo INNER >> lib/inner; echo LOOSE > lib/loose; git init -q nested; touch src/f""",
    )
    state = "cksum .git/index; find .git/objects -type f | wc -l"
    before = sh(project, state)
    prepared = await prepare(project)
    assert sh(project, state) == before
    wanted = ["rename to moved", "+STAGED", "+EDITED", "-d\n", "new file mode 120000", "-e\n"]
    wanted += ["b/image.bin differ", "+caf", "+NEW", "+ODD", "+++ b/lib/inner", "+LOOSE"]
    assert [each for each in wanted if each not in prepared.prompt.text] == []
    assert (prepared.scope.files, prepared.warnings) == (11, [])


async def test_the_default_is_the_branch_against_the_remotes_default_branch(project):
    code, message = await refusal(project)
    assert code == "nothing_to_review"
    assert "uncommitted changes or the changes against main" in message
    sh(project, "git branch -m main dev; git clone -q . ../clone; echo THEIRS > a")
    sh(project, "git commit -qam Theirs")
    assert "default branch is not known" in (await refusal(project))[1]

    clone = project.parent / "clone"
    sh(clone, "git fetch -q; git switch -qc topic origin/dev; echo OURS > b; git commit -qam Ours")
    (clone / "private.key").write_text("This alone is no change to review.")
    for target, name in ((None, "origin/dev"), (BaseBranch("dev"), "dev")):
        prepared = await prepare(clone, target)
        assert (prepared.scope.what, prepared.scope.files) == (f"the changes against {name}", 1)
        assert "+OURS" in prepared.prompt.text and "THEIRS" not in prepared.prompt.text
    native = await prepare(clone, BaseBranch("dev"), NATIVE)
    assert native.prompt.review == BaseBranch(sh(project, "git rev-parse HEAD"))


async def test_commits_and_ranges_leave_the_work_tree_out(project):
    sh(project, "git switch -qc topic; echo ONE > a; git commit -qam One; echo TWO > b")
    sh(project, "git commit -qam Two; git tag -am v v1; git switch -q main; echo MAIN > c")
    sh(project, "git commit -qam Main; git merge -q --no-edit topic; echo DIRTY > a")
    cases = {
        "v1": ["TWO"],
        ":/One": ["ONE"],
        "HEAD": ["ONE", "TWO"],
        "main~1..topic": ["ONE", "TWO"],
        "topic...": ["MAIN"],
        "main~2": [],
    }
    for name, wanted in cases.items():
        text = (await prepare(project, Commit(name))).prompt.text
        assert [word for word in ("ONE", "TWO", "MAIN", "DIRTY") if f"+{word}" in text] == wanted
    native = (await prepare(project, Commit("topic~1..topic"), NATIVE)).prompt.review
    assert sh(project, "echo git diff $(git rev-parse topic~1 topic)") in native.instructions


async def test_a_wrong_target_is_refused(project):
    assert "did you mean main?" in (await refusal(project, BaseBranch("mian")))[1]
    for name in ("--output=x", "--all", "", "^main", "HEAD:a", "a\0b", "0" * 40, "$(touch x)"):
        assert (await refusal(project, Commit(name)))[0] == "review_target_not_found"
    assert sh(project, "git status --short") == ""
    assert (await refusal(project, Uncommitted()))[0] == "nothing_to_review"
    assert (await refusal(project, Custom(" ")))[0] == "invalid_arguments"
    assert (await refusal(Path.home()))[0] == "not_a_repository"
    sh(project, 'echo 2 > a; git commit -qam Two; git clone -q --depth 1 "file://$PWD" ../shallow')
    assert "--unshallow" in (await refusal(project.parent / "shallow", Commit("HEAD")))[1]


async def test_a_new_repository_is_reviewed_whole_and_a_home_folder_is_not(project):
    sh(project, "git init -q ../new; echo FIRST > ../new/file")
    assert "+FIRST" in (await prepare(project.parent / "new")).prompt.text
    sh(Path.home(), "git init -q; echo ALIAS > .bashrc; git add .bashrc; echo PRIVATE > notes")
    text = (await prepare(Path.home())).prompt.text
    assert "+ALIAS" in text and "PRIVATE" not in text


async def test_denied_and_ignored_files_are_withheld(project):
    sh(project, "for f in old.key edited.key .env; do echo SECRET $f > $f; done; git add .")
    sh(
        project,
        """git commit -qm Secrets; git mv old.key renamed; echo SECRET >> edited.key
        git rm -q --cached .env; echo .env >> .gitignore; echo SECRET | tee src/new.key > a.log""",
    )
    prepared = await prepare(project)
    assert "SECRET" not in prepared.prompt.text and "+.env" in prepared.prompt.text
    assert (prepared.scope.files, prepared.scope.withheld) == (1, 4)
    assert ".env, edited.key, renamed, src/new.key" in prepared.warnings[0]
    assert "edited.key" in (await prepare(project, able=NATIVE)).prompt.text
    code, message = await refusal(project, Commit("HEAD"))
    assert code == "nothing_to_review" and "3 denied or ignored files" in message


async def test_no_setting_runs_a_program_or_changes_the_diff(project):
    sh(project, ADD_SUBMODULE + "echo EDITED | tee -a a >> lib/inner; git commit -qm Edit a")
    sh(project, "git config uploadpack.allowFilter true; echo MORE >> a")
    sh(project, 'git clone -q --no-checkout --filter=tree:0 "file://$PWD" ../partial')
    sh(
        project,
        """for repository in . lib ../partial; do (cd $repository
        echo '* diff=x filter=x' > "$(git rev-parse --git-path info/attributes)"
        for key in diff.external diff.x.textconv filter.x.clean core.fsmonitor core.pager \
            remote.origin.uploadpack; do git config $key "touch $HOME/ran; false"; done
        git config color.ui always; git config diff.noprefix true) done""",
    )
    for target in (None, BaseBranch("HEAD~"), Commit("HEAD")):
        assert "+++ b/a\n" in (await prepare(project, target)).prompt.text
    assert (await refusal(project, Commit(":a")))[0] == "review_target_not_found"
    partial = project.parent / "partial"
    assert (await refusal(partial, Commit("HEAD~:src")))[0] == "review_target_not_found"
    assert (await refusal(partial, Commit("HEAD")))[0] == "review_diff_failed"
    assert not (Path.home() / "ran").exists()


async def test_a_huge_diff_loses_whole_files_and_says_which(project):
    sh(project, "seq 100000 > a; echo SMALL > b; truncate -s 1G dump")
    prepared = await prepare(project)
    assert "+SMALL" in prepared.prompt.text and "+1\n" not in prepared.prompt.text
    assert (prepared.scope.files, prepared.scope.not_shown) == (3, 2)
    assert "a, dump" in prepared.warnings[0] and "a, dump" in prepared.prompt.text


@pytest.mark.parametrize("commit", [None, "HEAD"])
async def test_each_place_is_checked_against_the_reviewed_tree(project, commit):
    sh(project, "printf '1\n2\n3' > src/f; touch x.key; git add .; git commit -qm Three; rm b")
    places = [
        (f"{project}/src/f", 3, 1, "src/f", True),
        ("f", 1, 1, "src/f", True),
        ("b/src/f", 2, 2, "src/f", True),
        ("src/f", 3, 4, "src/f", False),
        ("src/f", 0, 0, "src/f", False),
        ("b", 1, 1, "b", bool(commit)),
        ("src", 1, 1, "src", False),
        ("x.key", 1, 1, "x.key", False),
        ("/etc/passwd", 1, 1, "/etc/passwd", False),
        ("a\0b", 1, 1, "a\0b", False),
    ]
    given = [
        Finding(title=f"[P1] {n}", body="", priority=1, file=file, line_start=start, line_end=end)
        for n, (file, start, end, _, _) in enumerate(places)
    ]
    scope = findings.Scope(what="it", commit=commit and sh(project, "git rev-parse HEAD"))
    terms = terms_in(project, project / "src")
    verdict = await findings.verdict_of(Answer("Bad", given), scope, terms, is_native=True)
    checked = sorted(verdict.findings, key=lambda each: int(each.title))
    assert [(each.file, not each.unlocated) for each in checked] == [each[3:] for each in places]
