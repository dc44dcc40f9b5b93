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
import itertools, os, pathlib, signal, sys, time, trio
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
        os.close(running)
        while True:
            job = await runtime.jobs.start("test", Plan(work), background=True)
            await job.wait_ended()
            os.write(1, f"{job.id} {job.record.state} {job.stored}\\n".encode())

for delay in sys.stdin:
    watching, running = os.pipe()
    if not (pid := os.fork()):
        trio.run(own, running)
    os.close(running)
    os.read(watching, 1)
    time.sleep(float(delay))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
"""


def test_no_death_damages_the_store_or_loses_a_reported_result(world):
    chance = random.Random(1)
    delays = "".join(f"{chance.uniform(0, 0.06)}\n" for _ in range(100))
    options = {"input": delays, "text": True, "env": world.env, "cwd": world.project}
    reported = subprocess.check_output([sys.executable, "-c", OWNERS], **options).splitlines()
    (path,) = world.state.glob("gemini/projects/*/v1/jobs.sqlite")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert reported
    for job_id, *ending in map(str.split, reported):
        assert ending == ["completed", "True"]
        assert trio.run(Store(path.parent).load, job_id).result == job_id * 2000
    assert any(not record.terminal for record in trio.run(Store(path.parent).heads))
