"""A turn's life cycle: its limits, its authority, and where its thread can be found."""

import re
import uuid
from argparse import Namespace
from pathlib import Path

import pytest
import trio

import mcp_agents
from mcp_agents.agents import events, registry
from mcp_agents.agents.api import Answer, Prompt
from mcp_agents.commands import resume, run, terminal
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import Plan
from mcp_agents.jobs.runtime import Order
from mcp_agents.mcp import codex_tools
from mcp_agents.mcp.tool import Call, Filled
from mcp_agents.settings import Settings
from mcp_agents.turns.request import TurnRequest
from mcp_agents.turns.threads import Policy
from tests.support.toy_agent import ToyThread

IN_A_THREAD = trio.to_thread.run_sync


@pytest.mark.parametrize(
    ("prompt", "ending"),
    [
        ("stall 599\nsay Still here.\nstall 599", ("completed", None, 1198)),
        ("stall 601", ("failed", "toy_idle_timeout", 600)),
        ("sleep 3000\nstall 599", ("completed", None, 3599)),
        ("sleep 3000\nstall 601", ("failed", "toy_idle_timeout", 3600)),
        ("stall 500\nretry refused\nstall 500", ("failed", "toy_idle_timeout", 600)),
    ],
)
async def test_only_silence_outside_a_command_is_idle(open_bridge, autojump_clock, prompt, ending):
    async with open_bridge() as bridge:
        entry = await bridge.finish(await bridge.start(prompt))
    assert (entry["state"], entry.get("code"), trio.current_time()) == ending
    assert ("refused" in entry["message"]) == ("retry" in prompt)


async def test_a_paused_bridge_does_not_blame_the_agent(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        job = await bridge.start("stall 1001\nanswer still working")
        await trio.sleep(1)
        autojump_clock.jump(999)
        assert (await bridge.finish(job))["text"] == "still working"


async def test_a_blocking_turn_is_a_job_with_a_title_and_what_it_ran_with(
    open_bridge, autojump_clock
):
    async with open_bridge() as bridge:
        done = await bridge.tool("", **bridge.ask("answer forty-two\n" + "word " * 100))
    assert (done["model"], done["effort"], done["network"]) == ("toy-1", "low", False)
    async with open_bridge() as bridge:
        (row,) = (await bridge.tool("jobs"))["jobs"]
        assert (row["jobId"], row["threadId"]) == (done["jobId"], done["threadId"])
        assert row["title"].startswith("answer forty-two word") and len(row["title"]) == 80
        assert (await bridge.tool("result", jobId=done["jobId"]))["text"] == "forty-two"
        assert "forty" not in str(await bridge.tool("status", jobId=done["jobId"], cursor=0))


async def test_a_blocking_turn_of_another_bridge_is_busy_and_can_be_steered(
    open_bridge, autojump_clock, nursery
):
    async with open_bridge() as owner, open_bridge() as other:
        thread_id = (await owner.tool("", **owner.ask("hi")))["threadId"]
        nursery.start_soon(lambda: owner.tool("reply", threadId=thread_id, prompt="sleep 10"))
        await trio.sleep(1)
        busy = await other.refusal("reply", threadId=thread_id, prompt="again")
        assert (busy["code"], "toy-steer" in busy["message"]) == ("toy_thread_busy", True)
        assert (await other.tool("steer", threadId=thread_id, prompt="hurry"))["accepted"]
        assert owner.engine.working()[0].record.commentary == "heard hurry\n\n"
        await trio.sleep(10)
        idle = await other.refusal("steer", threadId=thread_id, prompt="hurry")
        assert idle["code"] == "toy_turn_not_active"


async def test_a_repository_is_one_project_but_a_boundary_still_holds(
    open_bridge, autojump_clock, tmp_path
):
    own_git_dir = tmp_path / "project/.git/worktrees/linked"
    for folder in (own_git_dir, tmp_path / "linked"):
        folder.mkdir(parents=True)
    (own_git_dir / "commondir").write_text("../..\n")
    (tmp_path / "linked/.git").write_text(f"gitdir: {own_git_dir}\n")
    async with open_bridge() as bridge:
        done = await bridge.tool("", **bridge.ask("answer first"))
    again = {"threadId": done["threadId"], "prompt": "recall"}
    for folder in ("project/src/deep", "linked", "linked/src"):
        async with open_bridge(folder) as bridge:
            assert (await bridge.tool("result", jobId=done["jobId"]))["text"] == "first"
            assert (await bridge.tool("reply", **again))["content"].startswith("answer first")
    async with open_bridge("project/src", is_boundary=True) as bridge:
        assert (await bridge.tool("jobs"))["jobs"] == []
        assert (await bridge.refusal("result", jobId=done["jobId"]))["code"] == "job_not_found"
        assert (await bridge.refusal("reply", **again))["code"] == "toy_workspace_outside_project"
    async with open_bridge("elsewhere") as bridge:
        assert (await bridge.tool("jobs"))["jobs"] == []
        assert (await bridge.refusal("reply", **again))["code"] == "toy_thread_not_found"


async def test_full_access_needs_the_users_own_word(open_bridge, autojump_clock, monkeypatch):
    async def refusal(**settings):
        async with open_bridge(**settings) as bridge:
            refused = await bridge.refusal("", **bridge.ask("hi", "danger-full-access"))
            assert (await bridge.tool("jobs"))["jobs"] == []
            return refused["code"]

    assert await refusal() == "sandbox_not_allowed"
    driver = registry.load("toy")
    monkeypatch.setitem(vars(driver), "defaults_to_full_access", lambda: True)
    assert await refusal(max_sandbox="workspace-write") == "sandbox_not_allowed"
    async with open_bridge() as bridge:
        bridge.runtime.project.check_sandbox("danger-full-access")


async def test_an_approval_cannot_lift_an_explicit_ceiling(open_bridge, autojump_clock):
    forms = []

    async def accept(form):
        forms.append(form.message)
        return Filled("accept", {"decision": "accept"})

    asked = {"call": Call("toy", elicit=accept), "prompt": "ask make install"}
    async with open_bridge() as bridge:
        assert (await bridge.tool("", **bridge.ask(**asked)))["content"] == "accept"
    async with open_bridge(max_sandbox="workspace-write") as bridge:
        assert (await bridge.refusal("", **bridge.ask(**asked)))["code"] == "sandbox_not_allowed"
    assert "make install" in forms[0] and "outside the sandbox" in forms[0]


async def test_only_allowed_models_are_used(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        thread_id = (await bridge.tool("", **bridge.ask("hi", model="large")))["threadId"]
    async with open_bridge(allowed_models=("small",)) as bridge:
        refused = await bridge.refusal("", **bridge.ask("hi", model="large"))
        assert refused["issues"] == [{"argument": "model", "problem": "must be one of small"}]
        refused = await bridge.refusal("reply", threadId=thread_id, prompt="hi")
        assert refused["code"] == "model_not_allowed"
        forked = await bridge.tool("", **bridge.ask("recall", forkFrom=thread_id))
        assert bridge.runtime.project.threads.load(forked["threadId"]).model == "small"


def test_neither_turns_nor_jobs_name_an_agent():
    package = Path(mcp_agents.__file__).parent
    files = [*package.glob("turns/*.py"), *package.glob("jobs/*.py")]
    names = re.compile("codex|claude|gemini|opencode|agy", re.IGNORECASE)
    assert len(files) > 10
    assert [file.name for file in files if names.search(file.read_text())] == []


async def test_steering_reaches_the_turn_beside_a_review_of_its_thread(open_bridge, autojump_clock):
    async def review(job):
        job.emit(events.Accepted())
        await trio.sleep_forever()

    async with open_bridge() as bridge:
        thread_id = (await bridge.tool("", **bridge.ask("hi")))["threadId"]
        await bridge.engine.start(
            Plan(work=review, tool="toy-review-start", background=True, thread_id=thread_id)
        )
        await bridge.tool("reply-start", threadId=thread_id, prompt="sleep 10")
        assert (await bridge.tool("steer", threadId=thread_id, prompt="hurry"))["accepted"]


async def test_a_lower_ceiling_holds_for_every_way_into_a_thread(open_bridge, autojump_clock):
    async def ask(job):
        await job.ask(events.Interaction(kind="command_approval", leaves_sandbox=False))

    async with open_bridge() as owner, open_bridge(max_sandbox="read-only") as low:
        owner.runtime.project.threads.save("t", Policy(cwd=owner.cwd, sandbox="workspace-write"))
        with pytest.raises(ToolError, match="--max-sandbox read-only"):
            goal = codex_tools.SetGoal(threadId="t", objective="edit it")
            await codex_tools.set_goal(low.runtime, goal, Call("goal-set"))
        with pytest.raises(ToolError, match="--max-sandbox read-only"):
            await resume._open(low.runtime.project, "t", 2)
        plan = Plan(work=ask, tool="toy-start", background=True, sandbox="workspace-write")
        job = await owner.engine.start(plan)
        (asked,) = (await low.tool("interactions", jobId=job.id[:8].upper()))["interactions"]
        accept = {"interactionId": asked["interactionId"], "decision": "accept"}
        assert (await low.refusal("interaction-resolve", **accept))["code"] == "sandbox_not_allowed"


async def test_a_thread_whose_folder_is_gone_can_be_forked(open_bridge, autojump_clock, tmp_path):
    (folder := tmp_path / "project/scratch").mkdir()
    async with open_bridge() as bridge:
        thread_id = (await bridge.tool("", **bridge.ask("hi", cwd=str(folder))))["threadId"]
        folder.rmdir()
        refused = await bridge.refusal("reply", threadId=thread_id, prompt="recall")
        assert (refused["code"], "forkFrom" in refused["message"]) == ("cwd_not_found", True)
        forked = await bridge.tool("", **bridge.ask("recall", forkFrom=thread_id.upper()))
        assert forked["content"] == "hi\n"


def test_the_terminal_knows_a_thread_by_the_same_spelling_as_the_tools(open_bridge):
    thread_id = str(uuid.uuid4())
    unset = dict.fromkeys(("sandbox", "worktree", "model", "effort"))
    options = Namespace(agent="toy", prompt="hi", thread=thread_id.upper(), **unset)
    assert run._turn(options).origin.thread_id == thread_id


def test_an_agent_is_no_person_even_on_a_terminal(monkeypatch):
    monkeypatch.setenv("CODEX_THREAD_ID", "t")
    monkeypatch.setattr("sys.stdin", Namespace(isatty=lambda: True))
    assert not terminal.is_a_person()


async def test_run_sees_a_goal_through(open_bridge, autojump_clock, monkeypatch, tmp_path, capsys):
    printed = []

    async def pursue():
        await trio.sleep(100)
        return Answer("goal met")

    async def first_turn(thread, prompt):
        return Answer("first", pursue_goal=pursue)

    monkeypatch.setattr(ToyThread, "run", first_turn)
    monkeypatch.setattr(run.display, "print_answer", printed.append)
    monkeypatch.chdir(tmp_path / "project")
    order = Order(tool="run toy", turn=TurnRequest(prompt=Prompt(text="hi")), background=False)
    assert await run._run(Settings(provider="toy"), order, as_json=False) == 0
    assert printed == ["first", "goal met"]
    assert capsys.readouterr().err.count("job: ") == 2


async def test_a_write_of_a_goal_between_its_two_jobs_can_be_undone(open_bridge, monkeypatch):
    async def pursue_goal():
        return Answer("Done.")

    async def answer(thread, prompt):
        (thread.terms.cwd / "first").write_text("the prompt's")
        return Answer("Begun.", pursue_goal=pursue_goal)

    async def write_and_hand_over(job, successor):
        file.write_text("the goal's")
        return await hand_over(job, successor)

    monkeypatch.setattr(ToyThread, "run", answer)
    monkeypatch.setattr(trio.to_thread, "run_sync", IN_A_THREAD)  # A snapshot needs real threads.
    async with open_bridge("plain") as bridge:
        file, hand_over = Path(bridge.cwd, "notes"), bridge.engine.hand_over
        file.write_text("mine")
        monkeypatch.setattr(bridge.engine, "hand_over", write_and_hand_over)
        first = await bridge.tool("", **bridge.ask("hi", "workspace-write"))
        (goal,) = (await bridge.tool("wait", jobIds=[first["goalJobId"]]))["jobs"]
        changed = [[each["path"] for each in job["changedFiles"]] for job in (first, goal)]
        assert changed == [["first"], ["notes"]]
        assert "warnings" not in first | goal
        await bridge.tool("undo", jobId=goal["jobId"])
    assert file.read_text() == "mine"
