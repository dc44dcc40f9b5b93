"""An agent that has only a driver and a registry row gets all that the bridge has to give."""

import json
import sys
from pathlib import Path

from tests.support import toy_agent
from tests.support.client import open_stdio
from tests.support.world import REPOSITORY

PROGRAM = [sys.executable, "-m", "tests.support.toy_agent"]
FINDS_THE_TOY = {"PYTHONPATH": str(REPOSITORY)}


async def test_it_gets_threads_jobs_waiting_worktrees_and_run(world):
    assert len(Path(toy_agent.__file__).read_text().splitlines()) < 100
    argv, env = [*PROGRAM, "--provider", "toy"], world.env | FINDS_THE_TOY
    async with open_stdio(argv, env, world.project) as bridge:
        names = {tool["name"] for tool in (await bridge.request("tools/list"))["tools"]}
        assert {"toy", "toy-reply-start", "toy-wait", "toy-steer", "toy-jobs"} <= names
        assert "toy-thread-list" not in names

        task = {"cwd": world.project, "sandbox": "workspace-write", "worktree": True}
        job = await bridge.call("toy-start", prompt="write new.txt hello", **task)
        (done,) = (await bridge.call("toy-wait", jobIds=[job["jobId"]]))["jobs"]
        assert [file["path"] for file in done["changedFiles"]] == ["new.txt"]
        assert Path(done["worktree"]["path"], "new.txt").read_text() == "hello\n"
        assert not (world.project / "new.txt").exists()

        failed = await bridge.refusal("toy-start", prompt="hi", model="missing", **task)
        assert failed["code"] == "toy_cli_unavailable" and "worktree" not in failed
        assert len(world.git("worktree", "list").splitlines()) == 2

        unfit = await bridge.refusal("toy", prompt="hi", outputSchema={"type": "array"}, **task)
        assert unfit["code"] == "output_schema_mismatch"
        assert await bridge.call("toy-reply", threadId=unfit["threadId"], prompt="answer []")

    again = ["run", "toy", "--thread", done["threadId"], "--json"]
    ran = await world.run(*PROGRAM, *again, stdin=b"say Looking.\nrecall", env=FINDS_THE_TOY)
    assert (ran.returncode, json.loads(ran.stdout)["content"]) == (0, "write new.txt hello\n")
    assert ran.stderr.startswith("> Looking.\n")
    ran = await world.run(*PROGRAM, *again, "say Given.", stdin=b"answer Piped.", env=FINDS_THE_TOY)
    assert (ran.stderr[:9], json.loads(ran.stdout)["content"]) == ("> Given.\n", "Piped.")
