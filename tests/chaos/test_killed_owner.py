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
from mcp_agents.jobs.engine import Plan
from mcp_agents.jobs.runtime import open_runtime
from mcp_agents.settings import Settings
from mcp_agents.turns.outcome import Answered, Bound
from mcp_agents.turns.project import Root

async def work(job):
    job.emit(Bound("thread"))
    await job.save()
    job.emit(Answered(job.id * 2000))

async def own(running):
    async with open_runtime(Settings(provider="gemini"), Root(pathlib.Path.cwd())) as runtime:
        while True:
            began = time.monotonic()
            job = await runtime.engine.start(Plan(work=work, tool="test", background=True))
            record = await job.wait_ended()
            os.write(1, f"{job.id} {record.state} {len(record.outcome.warnings)}\\n".encode())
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
    store = Store(path.parent, "gemini")
    for job_id, *ending in map(str.split, reported):
        assert ending == ["completed", "0"]
        assert trio.run(store.load, job_id).result == job_id * 2000
    heads, _ = trio.run(store.newest, 10_000, lambda record: True)
    assert {each.error and each.error["code"] for each in heads} == {None, "gemini_outcome_unknown"}
