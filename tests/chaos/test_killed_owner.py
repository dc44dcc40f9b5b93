"""A job's owner is killed at random moments while it stores results."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import trio

from mcp_agents.jobs.store import Store

# Forks the real runtime once for each line of input, so that 100 deaths cost one import.
OWNERS = """
import os, pathlib, signal, sys, time, trio
from mcp_agents import providers
from mcp_agents.jobs.job import Plan
from mcp_agents.jobs.runtime import Project, open_runtime
from mcp_agents.settings import Settings

provider = providers.load("gemini")

async def work(job):
    await job.bind_thread("thread")
    await job.accept()
    return job.id * 2000

async def own(running):
    project = Project(pathlib.Path.cwd())
    async with open_runtime(provider, Settings(provider="gemini"), project) as runtime:
        while True:
            began = time.monotonic()
            job = await runtime.jobs.start("test", Plan(work), background=True)
            await job.wait_ended()
            os.write(1, f"{job.id} {job.record.state} {job.stored}\\n".encode())
            os.write(running, b"%20f" % (time.monotonic() - began))

for share in sys.stdin:  # of the time that one job takes on this machine, just now
    watching, running = os.pipe()
    if not (pid := os.fork()):
        trio.run(own, running)
    os.close(running)
    time.sleep(float(os.read(watching, 20)) * float(share))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    os.close(watching)
"""


def test_no_death_damages_the_store_or_loses_a_reported_result(world):
    chance = random.Random(1)
    shares = "".join(f"{chance.random()}\n" for _ in range(100))
    options = {"input": shares, "text": True, "env": world.env, "cwd": world.project}
    reported = subprocess.check_output([sys.executable, "-c", OWNERS], **options).splitlines()
    (path,) = world.state.glob("gemini/projects/*/v1/jobs.sqlite")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert len(reported) >= 100
    for job_id, *ending in map(str.split, reported):
        assert ending == ["completed", "True"]
        assert trio.run(Store(path.parent).load, job_id).result == job_id * 2000
    codes = {record.error and record.error["code"] for record in trio.run(Store(path.parent).heads)}
    assert codes == {None, "test_outcome_unknown"}
