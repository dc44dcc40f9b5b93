"""`ps`, `watch`, `wait`, `result` and `cancel`, against real bridges with real Codex turns."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import trio

from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store
from supervisors import open_companions
from tests.support.world import BRIDGE, until

HOSTILE = "[bold]A[/nope] :smile: \x1b]0;owned\x07\x1b[41m\x9b2J\u202eZ"
COLOUR = re.compile(r"\x1b\[[\d;]*(?<!\d)[39]\d[\d;]*m")


@asynccontextmanager
async def running(world, *arguments, terminal=False, env=None):
    """A command whose output so far is in `.text`. Leaving waits for it to exit."""
    near, far = pty.openpty() if terminal else os.pipe()
    env = world.env | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"} | (env or {})
    process = await trio.lowlevel.open_process(
        [BRIDGE, *arguments], stdin=subprocess.DEVNULL, stdout=far, stderr=far, env=env
    )
    os.close(far)
    seen, ended = SimpleNamespace(text="", process=process), trio.Event()

    async def read():
        data = b""
        with suppress(trio.BrokenResourceError):
            async with trio.lowlevel.FdStream(near) as stream:
                async for chunk in stream:
                    seen.text = (data := data + chunk).decode(errors="replace")
        ended.set()

    async with open_companions() as nursery:
        nursery.start_soon(read)
        yield seen
        await process.wait()
        await ended.wait()


async def on_terminal(world, *arguments, env=None):
    async with running(world, *arguments, terminal=True, env=env) as seen:
        pass
    return seen.text


def harmless(text):
    return not re.search("\x1b]|\x1b\\[41m|[\x07\x9b\u202e]", text)


async def test_running_work_is_listed_watched_and_cancelled(world):
    project = world.home / "[red]odd\x1b[41m"
    project.mkdir()
    where = {"cwd": project, "sandbox": "read-only"}
    async with world.bridge(cwd=project) as client:
        prompt = f"@say {HOSTILE}\n@shell sleep 25 # [/x]\x1b[41m\n@hang"
        job = (await client.call("codex-start", prompt=prompt, **where))["jobId"]
        blocking = await client.begin_call("codex", prompt="@hang", **where)

        async with (
            running(world, "watch", job[:4], terminal=True) as view,
            running(world, "watch") as log,
        ):
            await until(lambda: all("sleep 25" in each.text for each in (view, log)))
            await until(lambda: " running codex " in log.text)
            listed = (await world.run(BRIDGE, "ps", "--json")).stdout
            rows = {row["tool"]: row for row in json.loads(listed)}
            assert rows["codex-start"]["id"] == job
            assert rows["codex"]["project"] == str(project)
            assert rows["codex"]["pid"] == client.process.pid

            piped = (await world.run(BRIDGE, "ps")).stdout
            assert re.search(
                rf"^{job[:8]} +codex-start +running .* ~/\[red\]odd +@say", piped, re.M
            )
            tree = (await world.run(BRIDGE, "ps", "--tree")).stdout
            assert f"job {job[:8]} (codex-start)" in tree and f"pid {client.process.pid}" in tree
            (bridge,) = json.loads((await world.run(BRIDGE, "ps", "--tree", "--json")).stdout)
            assert bridge["pid"] == client.process.pid and job[:8] in str(bridge["tree"])
            assert "\x1b" not in piped + tree + log.text + listed
            assert COLOUR.search(coloured := await on_terminal(world, "ps"))
            assert not COLOUR.search(await on_terminal(world, "ps", env={"NO_COLOR": "1"}))

            early = await world.run(BRIDGE, "result", job)
            assert (early.returncode, early.stdout) == (1, "") and "is running" in early.stderr
            for each in (job, rows["codex"]["id"]):
                done = await world.run(BRIDGE, "cancel", each[:6])
                assert done.stdout.startswith(f"{each[:8]} cancel"), done.stderr
            await until(lambda: f"{job[:8]} ended" in log.text)
            log.process.send_signal(signal.SIGINT)
        assert "from the terminal" in (await client.finish_call(blocking))["message"]

    assert (view.process.returncode, log.process.returncode) == (1, 130)
    assert f"{job[:8]} canceled" in view.text
    assert "[bold]A[/nope] :smile:" in view.text and log.text.count("[bold]A[/nope]") == 1
    assert harmless(view.text + log.text + listed + coloured)
    assert "Traceback" not in log.text


async def test_results_outlive_their_bridge_and_a_stuck_one_hangs_nothing(world):
    root = str(world.root / "elsewhere")
    env = {"MCP_AGENTS_CODEX_STATE_ROOT": root}
    answer = f"{HOSTILE}\r\n\ttwo  \n" + "é" * 50_000
    where = {"cwd": world.project, "sandbox": "workspace-write"}
    async with world.bridge(env=env) as client:
        world.openai.script.extend(["@shell touch made", f"@final {answer}"])
        job = (await client.call("codex-start", prompt="Go", **where))["jobId"]
        await client.call("codex-wait", jobIds=[job])
        lost = (await client.call("codex-start", prompt="@hang", **where))["jobId"]
        client.process.send_signal(signal.SIGSTOP)
        stuck = await world.run(BRIDGE, "ps", "--all", env=env)
        assert f"pid {client.process.pid} does not answer" in stuck.stderr
        assert re.search(f"{job[:8]} .* completed .*\n{lost[:8]} .* starting", stuck.stdout)
        client.process.kill()
    assert not world.survivors()

    piped = await world.run(BRIDGE, "result", job[:8].upper(), "--codex-state-root", root)
    assert (piped.returncode, piped.stdout) == (0, answer)
    assert re.search("^added +made$", piped.stderr, re.M)
    shown = await on_terminal(world, "result", job, env=env)
    assert "[bold]A[/nope]" in shown and harmless(shown)
    orphan = await world.run(BRIDGE, "result", lost, env=env)
    assert orphan.returncode == 1 and "(codex_outcome_unknown)" in orphan.stderr
    late = await world.run(BRIDGE, "cancel", job, env=env)
    assert late.stdout == f"{job[:8]} had already ended (completed)\n"


async def test_mistakes_are_named_and_a_damaged_store_hides_no_other(world):
    assert (await world.run(BRIDGE, "ps", "--json")).stdout == "[]\n"
    assert not world.state.exists()
    good, damaged = (Store(world.state / f"claude/projects/{name}/v1", "claude") for name in "ab")
    for store, name in ((good, "ab1"), (good, "ab2"), (damaged, "c")):
        fields = {"tool": "claude-start", "owner": "1-x", "created": 0, "state": "completed"}
        await store.save(Record(id=name, result=name, **fields))
    damaged.path.write_text("not a database")
    found = await world.run(BRIDGE, "result", "ab2")
    assert found.stdout == "ab2"
    assert str(damaged.path) in (await world.run(BRIDGE, "ps", "--all")).stderr
    assert str(damaged.path) in (await world.run(BRIDGE, "result", "c")).stderr
    damaged.path.unlink()
    for arguments, message in (
        (("cancel", "ab"), "could be any of ab1, ab2"),
        (("cancel", ""), "is empty"),
        (("watch", "zz"), "no job's id starts with zz"),
        (("ps", "--jsno"), "did you mean --json?"),
    ):
        done = await world.run(BRIDGE, *arguments)
        assert done.returncode == 1 and message in done.stderr
