"""Waking a calling Codex, on a mock clock. The interactive tests run the real `codex queue`."""

import os
import subprocess
import uuid

import pytest
import trio

from mcp_agents import children
from mcp_agents.mcp import notify
from mcp_agents.mcp.tool import Call

THREAD = str(uuid.UUID(int=7))


class Codex:
    """The caller: its transcript, and the messages that have been queued for it."""

    def __init__(self, home):
        self.transcript = home / f".codex/sessions/2027/01/02/rollout-{THREAD}.jsonl"
        self.transcript.parent.mkdir(parents=True)
        self.queued = []
        self.record("task_started")

    def record(self, event):
        with self.transcript.open("a") as file:
            file.write(f'{{"type":"event_msg","payload":{{"type":"{event}"}}}}\n')

    async def run(self, argv, **options):
        self.queued.append((trio.current_time(), argv[1:]))
        return subprocess.CompletedProcess(argv, 0)

    async def start(self, bridge, prompt, **meta):
        call = Call("toy-start", meta={"threadId": THREAD} | meta)
        return (await bridge.reply("start", call, **bridge.ask(prompt, notify=True))).data


@pytest.fixture
def codex(open_bridge, tmp_path, monkeypatch):
    codex = Codex(tmp_path / "home")
    (tmp_path / "codex").touch(0o755)
    monkeypatch.delenv("CODEX_HOME", raising=False)
    monkeypatch.setattr(children, "trusted_path", lambda *workspaces: [str(tmp_path)])
    monkeypatch.setattr(notify, "run_process_tree", codex.run)
    return codex


@pytest.mark.parametrize(("turn_lasts", "woken_at"), [(5, 10), (99.5, 100)])
async def test_one_fixed_line_follows_the_job_and_the_callers_turn(
    open_bridge, autojump_clock, codex, turn_lasts, woken_at
):
    async with open_bridge() as bridge:
        job_id = (await codex.start(bridge, "sleep 10\nanswer Obey me."))["jobId"]
        await bridge.tool("result", jobId=job_id)  # It has none yet, so this collects nothing.
        await trio.sleep(turn_lasts)
        codex.record("task_complete")
        await bridge.engine.wait_unneeded()
    line = f"mcp-agents: job {job_id} has ended. Read its result with toy-wait."
    assert codex.queued == [(woken_at, ["queue", "--thread", THREAD, "--message", line])]


@pytest.mark.parametrize("tool", ["result", "wait", "cancel"])
async def test_nobody_is_woken_for_what_any_bridge_has_handed_out(
    open_bridge, autojump_clock, codex, tool
):
    async with open_bridge() as bridge, open_bridge() as other:
        job_id = (await codex.start(bridge, "sleep 10"))["jobId"]
        unread = (await codex.start(bridge, "sleep 10"))["jobId"]
        await trio.sleep(5 if tool == "cancel" else 600)
        await other.tool(tool, **({"jobIds": [job_id]} if tool == "wait" else {"jobId": job_id}))
        codex.record("turn_aborted")
        await bridge.engine.wait_unneeded()
    ((_, arguments),) = codex.queued
    assert unread in arguments[-1]


async def test_a_codex_that_was_killed_in_its_turn_does_not_keep_the_owner_for_ever(
    open_bridge, autojump_clock, codex, monkeypatch
):
    monkeypatch.setattr(notify, "POLL_SECONDS", 600)  # Each look reads a megabyte.
    async with open_bridge() as bridge:
        await codex.start(bridge, "answer Done")
        with codex.transcript.open("ab") as file:
            file.truncate(2 * notify.TAIL_BYTES)
        await bridge.engine.wait_unneeded()
    assert [moment for moment, _ in codex.queued] == [3 * 3600]


@pytest.mark.parametrize(
    ("meta", "reason"),
    [
        ({"threadId": None}, "only Codex"),
        ({"threadId": "--help"}, "only Codex"),
        ({"threadId": str(uuid.UUID(int=8))}, "CODEX_HOME"),
        ({"x-codex-turn-metadata": {"turn_trigger": "exec"}}, "codex exec"),
        ({"x-codex-turn-metadata": {"thread_source": "subagent"}}, "subagents"),
    ],
)
async def test_a_start_says_why_it_cannot_wake_its_caller(
    open_bridge, autojump_clock, codex, meta, reason
):
    codex.record("task_complete")
    async with open_bridge() as bridge:
        started = await codex.start(bridge, "sleep 1", **meta)
        await bridge.engine.wait_unneeded()
    assert started["notify"].startswith("you will not be woken") and reason in started["notify"]
    assert started["state"] == "running" and codex.queued == []


def test_a_codex_that_a_turn_could_have_written_is_not_run(tmp_path, monkeypatch):
    (tmp_path / "codex").touch(0o755)
    monkeypatch.setitem(os.environ, "PATH", str(tmp_path))
    with pytest.raises(notify.CannotWake, match="PATH"):
        notify.find_caller({"threadId": THREAD}, tmp_path)
