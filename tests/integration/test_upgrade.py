"""What release 1.0.1 stored opens whole. That release itself, from git, writes it here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import open_agent
from tests.support.client import open_stdio
from tests.support.world import BRIDGE, REPOSITORY, until

RELEASE = "55c9a08"


@pytest.fixture
def old_bridge(world):
    command = ["git", "-c", "safe.directory=*", "archive", RELEASE, "mcp_agents", "supervisors"]
    archive = subprocess.check_output(command, cwd=REPOSITORY)
    (world.root / "old").mkdir()
    subprocess.run(["tar", "-xf", "-"], input=archive, cwd=world.root / "old", check=True)
    env = world.env | {"PYTHONPATH": str(world.root / "old")}

    def open_old(provider, cwd):
        cwd.mkdir(exist_ok=True)
        return open_stdio([sys.executable, "-m", "mcp_agents", "--provider", provider], env, cwd)

    return open_old


@pytest.mark.parametrize("provider", ["codex", "claude"])
async def test_jobs_threads_and_worktrees_open_from_anywhere_in_the_repository(
    world, old_bridge, provider
):
    async def finish(bridge, prompt, **more):
        where = {"cwd": world.project, "sandbox": "workspace-write"}
        job = await bridge.call(agent.start, prompt=prompt, **where, **more)
        await bridge.call(f"{provider}-wait", jobIds=[job["jobId"]])
        return (await bridge.attempt(f"{provider}-result", jobId=job["jobId"])).data

    with open_agent(world, provider) as agent:
        async with old_bridge(provider, world.project) as bridge:
            aside = await finish(bridge, agent.prompt("echo new > b", answer="é"), worktree=True)
            assert "mcp_agents=1.0.1" in bridge.stderr
        async with old_bridge(provider, world.project / "src") as bridge:
            below = await finish(bridge, "kumquat\n" + agent.prompt("touch a", answer="done"))
            where = {"cwd": world.project, "sandbox": "read-only"}
            running = await bridge.call(agent.start, prompt=agent.prompt(), **where)
            async with world.bridge("--provider", provider, cwd=world.project / "src") as new:
                waiting = await new.refusal(f"{provider}-result", jobId=running["jobId"])
            assert "let that job end first" in waiting["message"]
            bridge.process.kill()
            await until(lambda: not world.processes(), 10)

        world.git("worktree", "add", "--quiet", linked := world.root / "linked")
        async with world.bridge("--provider", provider, cwd=linked) as bridge:
            rows = (await bridge.call(f"{provider}-jobs"))["jobs"]
            assert [(row["jobId"], row["state"]) for row in rows] == [
                (running["jobId"], "failed"),
                (below["jobId"], "completed"),
                (aside["jobId"], "completed"),
            ]
            for before in (aside, below):
                assert (
                    await bridge.call(f"{provider}-result", jobId=before["jobId"])
                ).data == before
            listed = (await bridge.call(f"{provider}-thread-list"))["threads"]
            assert {aside["threadId"], below["threadId"]} <= {thread["id"] for thread in listed}

            prompt = "papaya\n" + agent.prompt("touch c", answer="again")
            reply = await bridge.call(
                f"{provider}-reply", threadId=below["threadId"], prompt=prompt
            )
            assert (reply["model"], reply["sandbox"]) == (below["model"], "workspace-write")
            assert "kumquat" in str(agent.sent("papaya")[-1].body)
            await bridge.call(f"{provider}-reply", threadId=aside["threadId"], prompt=prompt)
        assert (world.project / "c").exists() and Path(aside["worktree"]["path"], "c").exists()
    waited = await world.run(BRIDGE, "wait", aside["jobId"][:8], running["jobId"], "--json")
    first, second = json.loads(waited.stdout)["jobs"]
    assert (first["content"], second["code"]) == ("é", f"{provider}_outcome_unknown")
    assert waited.returncode == 1
