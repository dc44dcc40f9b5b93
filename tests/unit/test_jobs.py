"""The engine and the job tools, on a mock clock and at real deadlines."""

import pytest
import trio
import trio.testing

from mcp_agents import presence
from mcp_agents.agents import events
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import Plan
from mcp_agents.mcp import calls
from mcp_agents.mcp.tool import Call, Filled
from mcp_agents.turns.outcome import Answered


async def chatter(job):
    job.emit(events.Accepted())
    for step in range(10**6):
        job.emit(events.Phase(f"step {step}"))
        await trio.sleep(7)


async def test_the_hard_deadline_never_moves(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        record = await (await bridge.start_work(chatter)).wait_ended()
    assert (record.error["code"], trio.current_time()) == ("toy_hard_timeout", 7200)


async def test_a_timeout_names_the_last_cause_that_was_seen(open_bridge, autojump_clock):
    async with open_bridge(timeout=100) as bridge:
        entry = await bridge.finish(await bridge.start("retry 429 rate limited\nstall 500"))
        assert (entry["code"], entry["resetsAt"]) == ("toy_hard_timeout", "2030-01-01T00:00:00Z")
        assert "429 rate limited" in entry["message"]
        entry = await bridge.finish(await bridge.start("retry 429\nsay It passed.\nstall 500"))
        assert "429" not in entry["message"]


async def test_progress_is_paced_and_flushed_but_the_end_is_not_held_back(
    open_bridge, autojump_clock
):
    seen, cursor = [], 0
    async with open_bridge() as bridge:
        job = await bridge.start("stall 1\nsay first\nstall 1\nsay second\nstall 38")
        while not job.record.terminal:
            status = await bridge.tool("status", job, cursor=cursor)
            seen.append((trio.current_time(), status["message"]))
            cursor = status["cursor"]
    assert seen == [(30, "Toy: second"), (40, "Toy: completed")]


async def test_a_wait_shows_each_jobs_phase_as_it_is_now(open_bridge, autojump_clock):
    notes = []

    async def note(message):
        notes.append((trio.current_time(), message.partition("; ")[2][9:]))

    async with open_bridge() as bridge:
        job = await bridge.start("stall 5\nsleep 5\nstall 5")
        await bridge.reply("wait", Call("toy-wait", progress=note), jobIds=[job.id])
    assert notes[:3] == [(0, "Toy: working"), (5, "Toy: running a command"), (10, "Toy: working")]


async def test_a_job_that_ignores_its_cancel_ends_after_the_grace(open_bridge, autojump_clock):
    async def stubborn(job):
        with trio.CancelScope(shield=True):
            await trio.sleep(100)
        await trio.sleep_forever()

    async with open_bridge() as bridge:
        job = await bridge.start_work(stubborn)
        await trio.sleep(1)
        assert (await bridge.tool("cancel", job))["state"] == "canceling"
        await job.wait_ended()
        assert (job.record.state, trio.current_time()) == ("canceled", 31)
        assert bridge.engine.working() == [job]
        await trio.sleep(70)
        assert bridge.engine.working() == []


async def test_work_that_finishes_anyway_is_completed(open_bridge, autojump_clock):
    async def work(job):
        try:
            await trio.sleep_forever()
        finally:
            job.emit(Answered("just in time"))

    async with open_bridge() as bridge:
        job = await bridge.start_work(work)
        await trio.sleep(1)
        job.cancel()
        assert (await bridge.finish(job))["text"] == "just in time"


async def test_a_crash_fails_one_job(open_bridge, autojump_clock):
    async def crash(job):
        raise RuntimeError("private detail")

    async with open_bridge() as bridge:
        jobs = await bridge.start_work(crash), await bridge.start("sleep 5\nanswer fine")
        crashed, fine = (await bridge.tool("wait", jobIds=[job.id for job in jobs]))["jobs"]
    assert (crashed["code"], fine["text"]) == ("toy_job_failed", "fine")
    assert "private" not in str(crashed)


async def test_a_start_that_meets_the_shutdown_is_refused_and_recorded(
    open_bridge, autojump_clock, nursery, monkeypatch
):
    async def slow_save(record, **limits):
        await closed.wait()
        await save(record, **limits)

    async def start():
        with pytest.raises(ToolError, match="shutting down"):
            await bridge.start_work(chatter)
        refused.set()

    closed, refused = trio.Event(), trio.Event()
    async with open_bridge() as bridge:
        save = bridge.engine.store.save
        monkeypatch.setattr(bridge.engine.store, "save", slow_save)
        nursery.start_soon(start)
        await trio.sleep(1)
    closed.set()
    await refused.wait()
    assert not list(presence.run_dir().iterdir())  # The last save brought no lock or socket back.
    assert [row["state"] for row in (await bridge.tool("jobs"))["jobs"]] == ["canceled"]


async def test_an_unanswered_request_expires(open_bridge, autojump_clock):
    async with open_bridge(idle_timeout=60) as bridge:
        job = await bridge.start("ask rm -r build")
        assert (await bridge.finish(job))["needsAnswer"]
        await job.wait_ended()
    assert (job.record.error["code"], trio.current_time()) == ("toy_interaction_timeout", 600)


async def test_another_bridge_can_steer_a_job_and_settle_its_request(open_bridge, autojump_clock):
    async with open_bridge() as owner, open_bridge(max_sandbox="read-only") as other:
        job = await owner.start("ask make install")
        await other.tool("steer", threadId=job.record.thread_id, prompt="hurry")
        assert (await other.tool("commentary", job))["text"] == "heard hurry\n\n"
        (asked,) = (await other.tool("interactions"))["interactions"]
        assert (asked["display"], asked["jobId"]) == ("make install", job.id)
        settle = {"interactionId": asked["interactionId"]}
        refused = await other.refusal("interaction-resolve", decision="accept", **settle)
        assert refused["code"] == "sandbox_not_allowed"
        await other.tool("interaction-resolve", decision="decline", **settle)
        assert (await other.finish(job))["text"] == "decline"


async def test_a_blocking_call_shows_each_of_two_requests_made_at_once(open_bridge, autojump_clock):
    async def work(job):
        async with trio.open_nursery() as nursery:
            for name in ("first", "second"):
                nursery.start_soon(
                    job.ask, events.Interaction(kind="command_approval", subject=name)
                )
        job.emit(Answered("both were answered"))

    async def elicit(form):
        await trio.sleep(1)
        return Filled("accept", {"decision": "accept"})

    async with open_bridge() as bridge:
        job = await bridge.engine.start(Plan(work=work, tool="toy", background=False, can_ask=True))
        record = await calls.attend(bridge.runtime, job, Call("toy", elicit=elicit))
    assert (record.result, trio.current_time()) == ("both were answered", 2)


async def test_a_whole_number_may_be_written_with_a_point(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        tool = bridge.tools["toy-status"]
    assert tool.parse({"jobId": "j", "cursor": 3.0}).cursor == 3
    with pytest.raises(ToolError, match="cursor must be a whole number"):
        tool.parse({"jobId": "j", "cursor": 3.5})


async def test_limits_refuse_one_call_and_lose_no_result(open_bridge, autojump_clock, nursery):
    async with open_bridge() as bridge:
        first = await bridge.tool("", **bridge.ask("answer first"))
        for _ in range(8):
            await bridge.start_work(chatter)
        refused = await bridge.refusal("start", **bridge.ask("answer no"))
        assert (refused["code"], refused["activeJobs"]) == ("job_capacity_full", 8)
        assert (await bridge.tool("result", jobId=first["jobId"]))["text"] == "first"

        for _ in range(32):
            nursery.start_soon(lambda: bridge.tool("", **bridge.ask("sleep 10")))
        await trio.sleep(1)
        assert "32 blocking calls" in (await bridge.refusal("", **bridge.ask("hi")))["message"]
        await trio.sleep(10)
        assert (await bridge.tool("", **bridge.ask("answer hi")))["content"] == "hi"
        assert len(bridge.engine.all()) == 8  # What has been stored takes no memory.


async def test_eight_detached_jobs_run_however_many_owners_start_at_once(
    open_bridge, autojump_clock
):
    outcomes = []

    async def own_one():
        async with open_bridge(detached=True) as owner:
            try:
                outcomes.append((await owner.finish(await owner.start("sleep 5")))["state"])
            except ToolError as error:
                outcomes.append(error.code)

    async with trio.open_nursery() as nursery:
        for _ in range(12):
            nursery.start_soon(own_one)
    assert sorted(outcomes) == ["completed"] * 8 + ["job_capacity_full"] * 4


async def test_commentary_keeps_its_end_at_absolute_offsets(open_bridge, autojump_clock):
    async def work(job):
        for letter in "abc":
            job.emit(events.Remark(letter * ((1 << 19) - 2)))
        job.emit(Answered("done"))

    async with open_bridge() as bridge:
        job = await bridge.start_work(work)
        await job.wait_ended()
    async with open_bridge() as bridge:
        page = await bridge.tool("commentary", job)
    assert page["truncatedBefore"] and page["startOffset"] == 1 << 19
    assert set(page["text"]) == {"b"}


async def test_a_wait_in_another_bridge_wakes_with_the_job(open_bridge, autojump_clock):
    async with open_bridge() as owner, open_bridge() as other:
        job = await owner.start("sleep 100\nanswer far away")
        (entry,) = (await other.tool("wait", jobIds=[job.id]))["jobs"]
        assert (entry["text"], trio.current_time()) == ("far away", 100)
        job = await owner.start_work(chatter)
        (entry,) = (await other.tool("wait", jobIds=[job.id]))["jobs"]
        assert (entry["state"], trio.current_time()) == ("running", 340)


async def test_a_wait_for_any_returns_with_the_first(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        ids = [(await bridge.start(f"sleep {seconds}")).id for seconds in (50, 5)]
        slow, quick = (await bridge.tool("wait", jobIds=ids, mode="any"))["jobs"]
    assert (slow["state"], quick["state"], trio.current_time()) == ("running", "completed", 5)


async def test_an_owner_that_holds_its_lock_is_alive_though_it_cannot_be_reached(
    open_bridge, autojump_clock
):
    async with open_bridge() as owner, open_bridge() as other:
        job = await owner.start("sleep 100\nanswer kept")
        presence.file_of(owner.engine.owner, ".sock").unlink()
        assert (await other.refusal("status", job, cursor=0))["code"] == "job_owner_unresponsive"
        await job.wait_ended()
        assert (await other.tool("result", job))["text"] == "kept"


async def test_a_start_points_to_one_wait_and_a_short_id_is_taken(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        started = await bridge.tool("start", **bridge.ask("sleep 9\nsleep 9\nanswer done"))
        assert started["next"] == {"tool": "toy-wait", "arguments": {"jobIds": [started["jobId"]]}}
        assert f"mcp-agents watch {started['jobId'][:8]}" in started["watch"]
        (entry,) = (await bridge.tool("wait", jobIds=[started["jobId"][:8].upper()]))["jobs"]
        assert (entry["jobId"], entry["text"]) == (started["jobId"], "done")

        ids = [(await bridge.tool("", **bridge.ask("hi")))["jobId"] for _ in range(17)]
        shared = next(each[0] for each in ids if sum(other[0] == each[0] for other in ids) > 1)
        assert (await bridge.refusal("result", jobId=shared))["code"] == "job_id_ambiguous"
        for text in ("%", "_" * 8, "' OR 1 --"):
            assert (await bridge.refusal("result", jobId=text))["code"] == "job_not_found"


@pytest.mark.parametrize("snapshot_seconds", [5, 50])
async def test_a_job_that_was_stopped_hands_no_goal_over(
    open_bridge, autojump_clock, snapshot_seconds
):
    async def work(job):
        job.emit(Answered("first"))
        with trio.CancelScope(shield=True):
            await trio.sleep(snapshot_seconds)
        await job.hand_over(job.make_successor())
        await trio.sleep_forever()

    async with open_bridge() as bridge:
        job = await bridge.start_work(work)
        await trio.sleep(1)
        job.cancel()
        await trio.sleep(100)
        rows = (await bridge.tool("jobs"))["jobs"]
        assert [(row["jobId"], row["state"]) for row in rows] == [(job.id, "completed")]
        assert bridge.engine.working() == []


async def test_a_cancel_during_the_hand_over_stops_the_goal_under_its_own_name(
    open_bridge, autojump_clock, monkeypatch
):
    async def work(job):
        job.emit(Answered("first"))
        await job.hand_over(job.make_successor())
        await trio.sleep_forever()

    async def slow_save(job):
        await trio.sleep(2)

    async with open_bridge() as bridge:
        monkeypatch.setattr(bridge.engine, "save", slow_save)
        job = await bridge.start_work(work)
        await trio.sleep(1)
        job.cancel()
        await trio.sleep(100)
        goal = await bridge.refusal("result", jobId=job.record.outcome.goal_job_id)
    assert (job.record.state, goal["state"]) == ("completed", "canceled")
    assert goal["message"].startswith("the turn was canceled")
