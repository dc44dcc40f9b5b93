"""A detached job stays within reach if the state directory is deleted under it."""

import shutil

from tests.support.codex import ask, commands, running
from tests.support.world import until


async def test_a_detached_job_can_still_be_found_and_cancelled(world):
    async with world.bridge() as bridge:
        started = await bridge.call("codex-start", **ask(world, "@shell sleep 300", detach=True))
        job = started["jobId"]
        await running(world, "sleep 300")
        shutil.rmtree(world.state.rename(world.root / "deleted"), ignore_errors=True)
        status = await bridge.call("codex-status", jobId=job, cursor=0, wait_ms=0)
        assert status["state"] == "running"
        assert job[:8] in (await world.run("mcp-agents", "ps")).stdout
        await bridge.call("codex-cancel", jobId=job)
        assert (await bridge.call("codex-wait", jobIds=[job]))["jobs"][0]["state"] == "canceled"
        await until(lambda: not commands(world, "sleep 300"))
