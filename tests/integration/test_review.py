"""Reviews by the real CLIs: the tools, `mcp-agents review`, and the manual's hook and CI step."""

import json
import re
import signal
import subprocess

import pytest
import trio

from bench import demo
from tests.support.acp import open_acp_agent, put
from tests.support.reviews import SUMMARY, claude_finds, codex_finds, found
from tests.support.scripted_anthropic import call
from tests.support.world import BRIDGE, REPOSITORY, until

MANUAL = (REPOSITORY / "docs/review.md").read_text()


def mention_an_ignored_file(world):
    (world.project / ".gitignore").write_text("local.txt\n")
    (world.project / "local.txt").write_text("IGNORED-SECRET\n")
    (world.project / "notes.md").write_text(f"See @local.txt and @{world.project}/local.txt\n")


@pytest.fixture(autouse=True)
def change(world):
    (world.project / "src").mkdir()
    (world.project / "src/cart.py").write_text("def average(xs):\n    return sum(xs) // len(xs)\n")


@pytest.mark.parametrize("agent", ["codex", "claude"])
async def test_one_call_gives_findings_that_a_reply_and_a_fork_see(world, agent):
    model = world.openai if agent == "codex" else world.anthropic
    finds = codex_finds if agent == "codex" else claude_finds
    worst, invented = found("Kumquat", 0), found("Invented", 2, lines=(7, 9))
    finds(world, invented, worst)
    mention_an_ignored_file(world)
    put(world.home / ".claude/settings.json", {"permissions": {"deny": ["Read(**/*.key)"]}})
    put(world.project / "src/deploy.key", "DENIED-SECRET")
    async with world.bridge("--provider", agent) as bridge:
        typo = {"type": "baseBranch", "branch": "mian"}
        refused = await bridge.refusal(f"{agent}-review", cwd=world.project, target=typo)
        assert refused["code"] == "review_target_not_found"

        review = await bridge.call(f"{agent}-review", cwd=world.project / "src", focus="papaya")
        (request,) = model.requests
        assert "papaya" in str(request.body)
        assert review["findings"] == [worst, invented | {"unlocated": True}]
        assert (review["sandbox"], review["summary"]) == ("read-only", SUMMARY)
        assert review.text == (
            f"Reviewed the uncommitted changes, in 3 files: 2 findings.\n\n{SUMMARY}\n\n"
            "[P0] Kumquat\nsrc/cart.py:2\nThe evidence.\n\n"
            "[P2] Invented\nsrc/cart.py:7-9 (no such place)\nThe evidence."
        )
        assert review["reviewed"]["withheld"] == 1 and "src/deploy.key" in review["warnings"][0]
        thread = review["threadId"]
        listed = await bridge.call(f"{agent}-thread-list")
        assert [each["id"] for each in listed["threads"]] == [thread]

        await bridge.call(f"{agent}-reply", threadId=thread, prompt="Why?")
        fix = {"prompt": "Fix it.", "cwd": world.project, "sandbox": "workspace-write"}
        await bridge.call(agent, forkFrom=thread, **fix)
        assert ["Kumquat" in str(each.body) for each in model.requests] == [False, True, True]
        assert "-SECRET" not in str(model.requests)


async def test_four_agents_side_by_side_give_one_harmless_list(world):
    wordy = "\x1b[2J\x1b]0;title\x07\r" + "word " * 60
    codex_finds(world, found("By Codex", 1, lines=(1, 2), body=wordy))
    claude_finds(world, found("By Claude\x9b2J", 0), found("Elsewhere", 3, "README.md", (1, 1)))
    answer = json.dumps({"summary": SUMMARY, "findings": [found("By both")]})
    mention_an_ignored_file(world)
    everyone = "--with", "codex,claude,gemini-cli,opencode"
    with open_acp_agent(world, "gemini-cli") as gemini, open_acp_agent(world, "opencode") as other:
        done = await world.run(BRIDGE, "review", *everyone, "--focus", f"@final {answer}")
    assert done.returncode == 0, done.stderr
    for sent in (each.model.requests[-1].text for each in (gemini, other)):
        assert "+    return sum(xs)" in sent and "IGNORED-SECRET" not in sent
    assert [line for line in done.stdout.splitlines() if re.match(r"\S+:\d|  P\d", line)] == [
        "src/cart.py:1-2",
        "  P0 By Claude2J (claude; at line 2)",
        "  P1 By Codex (codex)",
        "  P1 By both (gemini-cli, opencode; at line 2)",
        "README.md:1",
        "  P3 Elsewhere (claude)",
    ]
    assert all(len(line) <= 80 and line.isprintable() for line in done.stdout.split("\n"))
    assert done.stdout.count("word") == 60


async def test_neither_a_failure_nor_an_unreadable_answer_passes(world):
    world.openai.script.append("@http 400")
    claude_finds(world, found("Minor", 3))
    done = await world.run(BRIDGE, "review", "--json", "--fail-on", "1")
    printed = json.loads(done.stdout)
    assert done.returncode == 1 and "error: codex: " in done.stderr
    assert printed["findings"] == [found("Minor", 3) | {"agents": ["claude"], "group": 1}]
    assert [each["state"] for each in printed["reviews"]] == ["failed", "completed"]

    world.openai.script.append("@final It deletes the database.")
    world.anthropic.play({"text": "It leaks the key."})
    done = await world.run(BRIDGE, "review", "--fail-on", "0")
    assert done.returncode == 1 and "by codex, claude is incomplete" in done.stderr
    assert "It deletes the database." in done.stdout and "It leaks the key." in done.stdout
    assert "no findings" not in done.stdout


async def test_data_that_stays_malformed_comes_back_as_text_with_a_warning(world):
    malformed = call("StructuredOutput", summary=SUMMARY, findings="It leaks the key.")
    world.anthropic.play(*[malformed] * 10)
    async with world.bridge("--provider", "claude") as bridge:
        review = await bridge.call("claude-review", cwd=world.project)
    assert "It leaks the key." in review.text and "findings" not in review.data
    assert "could not be read as findings" in review["warnings"][0]


async def test_the_agents_work_at_once_and_ctrl_c_cancels_all(world):
    world.openai.script.append("@hang")
    world.anthropic.play({"hang": True})
    options = {"cwd": world.project, "env": world.env, "stdin": subprocess.DEVNULL}
    review = await trio.lowlevel.open_process([BRIDGE, "review"], **options)
    try:
        await until(lambda: world.openai.requests and world.anthropic.requests)
    finally:
        review.send_signal(signal.SIGINT)
    assert await review.wait() == 130
    assert (await world.run(BRIDGE, "ps", "--all")).stdout.count("canceled") == 2


async def test_the_demo_shows_a_review_a_fix_its_diff_and_its_undo(world, capsys):
    await demo.review_fix_and_undo(world)
    shown = capsys.readouterr().out
    assert re.findall(r"\$ mcp-agents (\w+)", shown) == ["review", "run", "diff", "undo"]


async def test_the_manuals_hook_and_ci_step_work_as_written(world):
    (script,) = re.findall(r"(?s)```sh\n(#!.*?)```", MANUAL)
    (step,) = re.findall(r"(?m)^  run: (.*)$", MANUAL)
    origin, hook = world.root / "origin.git", world.project / ".git/hooks/pre-push"
    world.git("clone", "--quiet", "--bare", ".", origin)
    world.git("remote", "add", "--fetch", "origin", origin)
    hook.write_text(script)
    hook.chmod(0o755)
    world.git("switch", "--quiet", "--create", "topic")
    world.git("add", ".")
    world.git("commit", "--quiet", "--message=Average")
    world.git("switch", "--quiet", "main")

    for refspec in ("main:no-change", ":no-change"):
        assert (await world.run("git", "push", "origin", refspec)).returncode == 0
    assert not world.openai.requests and not world.anthropic.requests

    codex_finds(world)
    claude_finds(world, found("Rounds down"))
    refused = await world.run("git", "push", "origin", "topic")
    assert refused.returncode == 1 and "src/cart.py:2\n  P1 Rounds down" in refused.stdout
    assert "topic" not in world.git("ls-remote", "origin")
    codex_finds(world)
    claude_finds(world, found("Minor", 2))
    assert (await world.run("git", "push", "origin", "topic")).returncode == 0

    runner = world.root / "runner"
    world.git("clone", "--quiet", origin, runner)
    world.git("switch", "--quiet", "--detach", "origin/topic", cwd=runner)
    codex_finds(world)
    claude_finds(world, found("Rounds down"))
    done = await world.run("bash", "-ec", step, cwd=runner, env={"GITHUB_BASE_REF": "main"})
    assert done.returncode == 3 and "against origin/main, in 1 file" in done.stdout
