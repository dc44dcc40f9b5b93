"""A command whose reader has left still does its work, and its exit status says how that went."""

import os
import subprocess
from functools import partial

import pytest
import trio

from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store
from tests.support.world import BRIDGE


def status_with_no_reader(world, *arguments):
    """Both streams go into a pipe that has been closed, as they do after `2>&1 | head`."""
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        options = {"stdout": pipe, "stderr": pipe, "env": world.env, "cwd": world.project}
        return subprocess.run([BRIDGE, *arguments], **options).returncode


@pytest.mark.parametrize(
    ("command", "status"),
    [("wait good", 0), ("wait good bad", 1), ("result bad", 1), ("watch bad", 1), ("undo bad", 1)],
)
def test_the_exit_status_is_that_of_the_jobs(world, command, status):
    store = Store(world.state / "claude/projects/a/v1", "claude")
    job = partial(Record, tool="claude-start", owner="1-x", created=0)
    trio.run(store.save, job(id="good", state="completed", result="An answer."))
    trio.run(store.save, job(id="bad", state="failed", error={"code": "c", "message": "m"}))
    assert status_with_no_reader(world, *command.split()) == status


def test_setup_writes_all_its_files(world):
    assert status_with_no_reader(world, "setup", "claude") == 0
    assert (world.home / ".claude/skills/mcp-agents-attempts/SKILL.md").exists()
