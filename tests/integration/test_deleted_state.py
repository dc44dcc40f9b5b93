"""A detached job stays within reach if the state directory is deleted under it."""

import shutil
import subprocess

import trio

from tests.support.codex import ask, commands, running
from tests.support.world import BRIDGE, until


async def test_a_detached_job_can_still_be_found_and_cancelled(world):
    async with world.bridge() as bridge:
        started = await bridge.call("codex-start", **ask(world, "@shell sleep 300", detach=True))
        job = started["jobId"]
        await running(world, "sleep 300")
        argv, pipe = [BRIDGE, "watch", job], subprocess.PIPE
        watch = await trio.lowlevel.open_process(argv, env=world.env, stdout=pipe)
        assert b"running" in await watch.stdout.receive_some()

        shutil.rmtree(world.state.rename(world.root / "deleted"), ignore_errors=True)
        status = await bridge.call("codex-status", jobId=job, cursor=0, wait_ms=0)
        assert status["state"] == "running"
        assert job[:8] in (await world.run(BRIDGE, "ps")).stdout
        await bridge.call("codex-cancel", jobId=job)
        assert (await bridge.call("codex-wait", jobIds=[job]))["jobs"][0]["state"] == "canceled"
        await until(lambda: not commands(world, "sleep 300"))
    async with watch.stdout:
        assert b"canceled; see" in b"".join([chunk async for chunk in watch.stdout])
    assert await watch.wait() == 1
