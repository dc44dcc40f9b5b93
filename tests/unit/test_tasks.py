"""Jobs as MCP tasks, on a mock clock."""

import pytest
import trio

from mcp_agents.errors import ToolError
from mcp_agents.mcp import tasks
from mcp_agents.mcp.tool import Call, Filled


def offering(client="any"):
    async def unused(form):
        raise AssertionError("a task's forms are not sent in the call")

    return Call("toy-start", client=client, takes_tasks=True, elicit=unused)


async def task_for(bridge, *jobs, **more):
    reply = await bridge.reply("wait", offering(), jobIds=[job.id for job in jobs], **more)
    return reply.task and reply.task.id


async def get(bridge, task_id, shows_forms=True):
    return await tasks.get(bridge.runtime, task_id, shows_forms=shows_forms)


async def test_a_wait_is_a_task_with_no_time_limit_while_there_is_something_to_wait_for(
    open_bridge,
    autojump_clock,
):
    async with open_bridge() as bridge:
        job = await bridge.start("say Looking.\nsleep 3000\nanswer Done")
        assert await task_for(bridge, job, wait_ms=0) is None
        assert await task_for(bridge, job, job, wait_ms=1000) == job.id
        await trio.sleep(2999)
        task = await get(bridge, job.id)
        progress = f'Toy: running a command; last said "Looking." (mcp-agents watch {job.id[:8]})'
        assert (task.status, task.message) == ("working", progress)
        await trio.sleep(2)
        task = await get(bridge, job.id)
        assert (task.status, task.reply) == (
            "completed",
            await bridge.reply("wait", jobIds=[job.id]),
        )
        assert task.reply.data["jobs"][0]["text"] == "Done"
        assert await task_for(bridge, job) is None


async def test_a_start_is_a_task_only_for_a_client_that_works_on_beside_it(
    open_bridge, autojump_clock
):
    async with open_bridge() as bridge:
        task = (await bridge.reply("start", offering("claude-code"), **bridge.ask("sleep 9"))).task
        assert (await bridge.tool("status", jobId=task.id, cursor=0))["jobId"] == task.id
        for call in (offering("a script"), Call("toy-start", client="claude-code")):
            reply = await bridge.reply("start", call, **bridge.ask("sleep 9"))
            assert reply.task is None and reply.data["state"] == "running"


async def test_a_wait_for_32_jobs_is_answered_by_a_later_bridge(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        jobs = []
        for number in range(31):
            jobs.append(await bridge.start(f"answer {number}"))
            await jobs[-1].wait_ended()
        jobs.append(await bridge.start("sleep 99"))
        task_id = await task_for(bridge, *jobs)
        assert task_id.isascii() and len(task_id) <= 128
        assert (await get(bridge, task_id)).message.startswith("31 of 32 jobs have ended; ")
    async with open_bridge("project/src") as bridge:
        reply = (await get(bridge, task_id)).reply
        told = [entry.get("text", entry["state"]) for entry in reply.data["jobs"]]
        assert told == [*map(str, range(31)), "canceled"] and not reply.is_error
        assert (await get(bridge, jobs[-1].id)).status == "cancelled"


async def test_a_job_whose_bridge_was_killed_is_cancelled_and_a_failed_one_is_an_error(
    open_bridge, autojump_clock
):
    async with open_bridge(timeout=10) as bridge:
        job = await bridge.start("sleep 99")
        orphan = job.record.head()
        orphan.id, orphan.owner = "0rphan", "1-dead"
        await bridge.engine.store.save(orphan)
        assert (await get(bridge, orphan.id)).status == "cancelled"
        await job.wait_ended()
        task = await get(bridge, job.id)
        assert task.status == "completed" and task.reply.is_error
        assert "toy_hard_timeout" in task.reply.text and job.record.thread_id in task.reply.text


async def test_a_cancel_stops_the_jobs_of_a_task_that_is_not_over(open_bridge, autojump_clock):
    async with open_bridge() as bridge, open_bridge() as other:
        quick, *slow = [await bridge.start(f"sleep {seconds}") for seconds in (1, 99, 99)]
        first, rest = (
            await task_for(bridge, quick, *slow, mode="any"),
            await task_for(bridge, *slow),
        )
        await quick.wait_ended()
        await tasks.cancel(other.runtime, first)
        assert (await get(bridge, first)).status == "completed"
        assert [job.record.state for job in slow] == ["running", "running"]
        await tasks.cancel(other.runtime, rest)
        assert [(await job.wait_ended()).state for job in slow] == ["canceled", "canceled"]
        assert (await get(bridge, rest)).status == "cancelled"


@pytest.mark.parametrize(
    ("filled", "heard"),
    [
        (Filled("accept", {"decision": "accept"}), "accept"),
        (Filled("accept", {}), "decline"),
        (Filled("decline", {"decision": "accept"}), "decline"),
    ],
)
async def test_a_request_is_a_form_that_counts_once_and_only_for_its_own_task(
    open_bridge, autojump_clock, filled, heard
):
    async with open_bridge() as bridge:
        job, other = await bridge.start("ask make install"), await bridge.start("sleep 9")
        task = await get(bridge, await task_for(bridge, job))
        ((key, form),) = task.forms.items()
        assert task.status == "input_required"
        assert form.message == "Toy asks to run this outside the sandbox: make install"
        without_forms = await get(bridge, job.id, shows_forms=False)
        assert without_forms.reply.data["jobs"][0]["needsAnswer"]

        consent = {key: Filled("accept", {"decision": "acceptForSession"})}
        await tasks.update(bridge.runtime, other.id, consent)
        await tasks.update(bridge.runtime, job.id, {key: filled})
        await tasks.update(bridge.runtime, job.id, consent)
        assert (await job.wait_ended()).result == heard


async def test_no_form_gets_past_the_ceiling_of_the_bridge_that_shows_it(
    open_bridge, autojump_clock
):
    async with open_bridge() as bridge, open_bridge(max_sandbox="workspace-write") as limited:
        job = await bridge.start("ask make install")
        (key,) = (await get(limited, job.id)).forms
        with pytest.raises(ToolError, match="--max-sandbox"):
            await tasks.update(
                limited.runtime, job.id, {key: Filled("accept", {"decision": "accept"})}
            )
        assert job.snapshot().requests
