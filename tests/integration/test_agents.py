"""The contract that every agent keeps, for the capabilities that it declares, on its real CLI."""

import base64
import json
import signal
import subprocess

import pytest
import trio

from mcp_agents.agents import registry
from tests.support.agents import WITH_THREADS, open_agent
from tests.support.world import BRIDGE, until

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5E"
    "rkJggg=="
)
DURABLE = [name for name in WITH_THREADS if name != "codex-legacy"]  # Its threads end with it.


def able_to(wanted, among=WITH_THREADS):
    chosen = [name for name in among if wanted(registry.load(name).capabilities)]
    return pytest.mark.parametrize("agent", chosen, indirect=True)


@pytest.fixture
def agent(request, world):
    with open_agent(world, request.param) as agent:
        yield agent


def new(world, prompt, sandbox="read-only", **more):
    return {"prompt": prompt, "cwd": world.project, "sandbox": sandbox, **more}


async def ended(bridge, agent, job_id):
    """By the one way that all of them have."""
    status = {"state": "starting", "cursor": 0}
    while status["state"] in ("starting", "running", "canceling"):
        poll = {"jobId": job_id, "cursor": status["cursor"]}
        status = await bridge.call(f"{agent.name}-status", **poll)
    return status


def test_the_contract_covers_every_agent_that_has_threads():
    threaded = {name for name in registry.AGENTS if registry.load(name).capabilities.resume}
    assert threaded == set(WITH_THREADS)


@able_to(lambda able: able.resume)
async def test_a_turn_is_answered_once_recorded_and_remembered(world, agent):
    (picture := world.project / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    images = {"images": [picture]} if agent.able.images else {}
    async with world.bridge("--provider", agent.provider) as bridge:
        prompt = "kumquat\n" + agent.prompt(answer="é 项目 🙂")
        first = await bridge.call(agent.name, **new(world, prompt, **images))
        assert first.text == first["content"] == "é 项目 🙂"
        assert (first["sandbox"], first["network"]) == ("read-only", False)
        assert first["model"] and "changedFiles" not in first.data
        assert bool(agent.sent("image/png")) == agent.able.images
        stored = await bridge.call(f"{agent.name}-result", jobId=first["jobId"][:8])
        assert (stored["text"], stored["threadId"]) == ("é 项目 🙂", first["threadId"])

        again = {"threadId": first["threadId"], "prompt": "papaya\n" + agent.prompt(answer="two")}
        second = await bridge.call(f"{agent.name}-reply", **again)
        assert (second["content"], second["threadId"]) == ("two", first["threadId"])
        (request,) = agent.sent("papaya")
        assert "kumquat" in str(request.body)

        unknown = again | {"threadId": "00000000-0000-4000-8000-000000000000"}
        assert (await bridge.refusal(f"{agent.name}-reply", **unknown))["code"]
        refused = await bridge.refusal(agent.name, **new(world, "Hi", "danger-full-access"))
        assert refused["code"] == "sandbox_not_allowed"


@able_to(lambda able: able.resume)
async def test_a_running_turn_holds_its_thread_until_it_is_cancelled(world, agent):
    async with world.bridge("--provider", agent.provider) as bridge:
        commands = ["sleep 1234"] if agent.able.shell else []
        job = await bridge.call(agent.start, **new(world, "kumquat\n" + agent.prompt(*commands)))
        await until(lambda: world.processes("sleep 1234") if commands else agent.sent("kumquat"))
        (row,) = (await bridge.call(f"{agent.name}-peek"))["turns"]
        again = {"threadId": row["threadId"], "prompt": "papaya"}
        busy = await bridge.refusal(f"{agent.name}-reply", **again)
        assert busy["code"].endswith("_thread_busy")

        await bridge.call(f"{agent.name}-cancel", jobId=job["jobId"])
        assert (await ended(bridge, agent, job["jobId"]))["state"] == "canceled"
        assert not world.processes("sleep 1234") and not agent.sent("papaya")


@able_to(lambda able: able.resume, DURABLE)
async def test_run_continues_a_thread_in_a_new_process_and_a_subfolder(world, agent):
    (inner := world.project / "src").mkdir()
    prompt = "kumquat\n" + agent.prompt(answer="first")
    first = await world.run(BRIDGE, "run", agent.provider, prompt)
    assert (first.returncode, first.stdout) == (0, "first\n"), first.stderr
    thread_id = first.stderr.partition("thread: ")[2].split()[0]

    prompt = ("papaya\n" + agent.prompt(answer="second")).encode()
    again = BRIDGE, "run", agent.provider, "--thread", thread_id, "--json"
    second = json.loads((await world.run(*again, stdin=prompt, cwd=inner)).stdout)
    assert (second["content"], second["threadId"]) == ("second", thread_id)
    assert "kumquat" in str(agent.sent("papaya")[-1].body)


@able_to(lambda able: "workspace-write" in able.sandboxes)
async def test_a_blocking_turn_that_its_caller_leaves_is_recorded_with_its_files(world, agent):
    async with world.bridge("--provider", agent.provider) as bridge:
        prompt = "Add a file\n" + agent.prompt("echo one > made.txt; sleep 1234")
        call = await bridge.begin_call(agent.name, **new(world, prompt, "workspace-write"))
        made = world.project / "made.txt"
        await until(lambda: made.exists() and made.read_text())
        await bridge.cancel(call)
        (row,) = json.loads((await world.run(BRIDGE, "ps", "--all", "--json")).stdout)
        assert (await ended(bridge, agent, row["id"]))["state"] == "canceled"
        stopped = await bridge.refusal(f"{agent.name}-result", jobId=row["id"])
    assert row["title"].startswith("Add a file") and stopped["threadId"]
    assert stopped["changedFiles"] == [
        {"path": "made.txt", "status": "added", "added": 1, "removed": 0}
    ]


@able_to(lambda able: able.steer)
async def test_steer_reaches_a_blocking_turn_of_another_bridge(world, agent):
    flags = "--provider", agent.provider
    async with world.bridge(*flags) as owner, world.bridge(*flags) as other:
        waiting = "until [ -e go ]; do sleep 0.1; done"
        call = await owner.begin_call(agent.name, **new(world, agent.prompt(waiting, answer="ok")))
        await until(lambda: world.processes("sleep 0.1"))
        (row,) = (await other.call(f"{agent.name}-jobs"))["jobs"]
        await other.call(f"{agent.name}-steer", threadId=row["threadId"], prompt="Use kumquats")
        (world.project / "go").touch()
        assert not (await owner.finish_call(call)).is_error
    assert agent.sent("Use kumquats")


@able_to(lambda able: able.fork and able.history)
async def test_a_thread_can_be_forked_listed_and_read(world, agent):
    async with world.bridge("--provider", agent.provider) as bridge:
        prompt = "kumquat\n" + agent.prompt(answer="first")
        source = (await bridge.call(agent.name, **new(world, prompt)))["threadId"]
        prompt = "papaya\n" + agent.prompt(answer="second")
        fork = (await bridge.call(agent.name, **new(world, prompt, forkFrom=source)))["threadId"]
        assert "kumquat" in str(agent.sent("papaya")[-1].body)

        listed = (await bridge.call(f"{agent.name}-thread-list"))["threads"]
        assert {thread["id"] for thread in listed} == {source, fork}
        read = await bridge.call(f"{agent.name}-thread-read", threadId=source, includeTurns=True)
    ((asked, answered),) = [turn["items"] for turn in read["thread"]["turns"]]
    assert asked["content"][0]["text"].startswith("kumquat") and answered["text"] == "first"


@pytest.mark.parametrize("agent", ["codex", "claude"], indirect=True)
async def test_ctrl_c_cancels_a_run_and_says_what_it_had_changed(world, agent):
    prompt = agent.prompt("touch made; sleep 1234")
    argv = [BRIDGE, "run", agent.provider, "--sandbox", "workspace-write", prompt]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await trio.lowlevel.open_process(argv, cwd=world.project, env=world.env, **pipes)
    with trio.fail_after(60):
        assert (await process.stderr.receive_some()).strip() == b"$ touch made; sleep 1234"
    await until(lambda: (world.project / "made").exists())
    process.send_signal(signal.SIGINT)
    answer, notes = [
        b"".join([part async for part in pipe]) for pipe in (process.stdout, process.stderr)
    ]
    assert (await process.wait(), answer) == (130, b"")
    assert b"added    made" in notes and b"canceled" in notes and b"[mcp-agents]" not in notes
