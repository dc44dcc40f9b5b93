"""Tasks on the wire, and the progress that they show of real agents."""

import sys

import pytest
import trio

from tests.support.client import Result, RpcError
from tests.support.daemon import open_daemon
from tests.support.scripted_anthropic import bash, directive
from tests.support.world import REPOSITORY

TASKS = "io.modelcontextprotocol/tasks"
OFFER = {"extensions": {TASKS: {}}, "elicitation": {"form": {}}}
GATED = "until [ -e secret-gate ]; do sleep 0.1; done"


async def wait_as_task(client, tool, *jobs):
    task = await client.finish(await client.begin_call(tool, jobIds=[job["jobId"] for job in jobs]))
    assert (task["resultType"], task["status"]) == ("task", "working")
    return {"taskId": task["taskId"]}


async def poll(client, task, reached):
    with trio.fail_after(60):
        while not reached(now := await client.request("tasks/get", task)):
            await trio.sleep(0.05)
    return now


async def test_over_http_a_task_outlives_its_client_and_stays_inside_its_project(world):
    toy = world.script(
        "toy",
        f'#!/bin/sh\ncd "{REPOSITORY}"; exec "{sys.executable}" -m tests.support.toy_agent "$@"\n',
    )
    (inner := world.project / "src").mkdir()
    place = {"cwd": world.project, "sandbox": "read-only"}
    async with open_daemon(world, "--provider", "toy", program=toy) as daemon:
        async with daemon.client(capabilities=OFFER) as client:
            assert TASKS in (await client.open())["capabilities"]["extensions"]
            prompts = ("ask make install", "sleep 99")
            asking, slow = [
                await client.call("toy-start", prompt=each, **place) for each in prompts
            ]
            both = await wait_as_task(client, "toy-wait", asking, slow)

        async with daemon.client(inner, capabilities=OFFER) as outsider:
            for task in (both, {"taskId": slow["jobId"]}, {"taskId": "wait-"}, {"taskId": ""}, {}):
                for method in ("tasks/get", "tasks/update", "tasks/cancel"):
                    with pytest.raises(RpcError) as refused:
                        await outsider.request(method, task)
                    assert refused.value.code == -32602

        async with daemon.client(era="legacy", capabilities=OFFER) as legacy:
            waited = await legacy.call("toy-wait", jobIds=[slow["jobId"]], wait_ms=1)
            assert waited["jobs"][0]["state"] == "running"

        async with daemon.client(capabilities=OFFER) as client:
            ((key, asked),) = (await client.request("tasks/get", both))["inputRequests"].items()
            assert asked["method"] == "elicitation/create"
            assert "make install" in asked["params"]["message"]
            accepted = {key: {"action": "accept", "content": {"decision": "accept"}}}
            await client.request("tasks/update", both | {"inputResponses": accepted})
            await poll(client, both, lambda task: task["statusMessage"].startswith("1 of 2"))
            await client.request("tasks/cancel", both)
            ended = await poll(client, both, lambda task: task["status"] == "completed")
            first, second = Result(ended["result"])["jobs"]
            assert (first["text"], second["state"]) == ("accept", "canceled")


@pytest.mark.parametrize(
    ("start", "prompt"),
    [
        ("codex-start", f"@say Looking.\n@shell {GATED}\n@hang"),
        ("claude-start", directive(bash(GATED) | {"text": "Looking."}, {"hang": True})),
    ],
    ids=["codex", "claude"],
)
async def test_progress_has_the_remark_and_a_phase_that_ends_with_its_command(world, start, prompt):
    name = start.removesuffix("-start")
    more = {"sandbox": "read-only"} if name == "codex" else {}
    async with world.bridge("--provider", name, capabilities=OFFER) as bridge:
        job = await bridge.call(start, prompt=prompt, cwd=world.project, **more)
        task = await wait_as_task(bridge, f"{name}-wait", job)
        during = await poll(bridge, task, lambda now: "command" in now["statusMessage"])
        (world.project / "secret-gate").touch()
        after = await poll(bridge, task, lambda now: "command" not in now["statusMessage"])
    for shown in (during, after):
        assert 'last said "Looking."' in shown["statusMessage"] and shown["status"] == "working"
        assert "secret" not in str(shown) and str(world.project) not in str(shown)
