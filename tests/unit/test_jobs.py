"""The engine and the job tools, with scripted work, on a mock clock and at real deadlines."""

import hashlib
import json
import os
import resource
import signal
import sqlite3
import time
from contextlib import asynccontextmanager, closing, contextmanager

import msgspec
import pytest
import trio
import trio.testing

from mcp_agents.errors import ToolError
from mcp_agents.jobs import calls, store
from mcp_agents.jobs.interactions import Interaction
from mcp_agents.jobs.job import Dialect, Plan
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Project, Provider, Runtime, open_runtime
from mcp_agents.jobs.tools import job_tools
from mcp_agents.providers.threads import Threads
from mcp_agents.settings import Settings
from mcp_agents.tools import Call, Filled

TOOLS = job_tools("codex")


class Scripted(Runtime):
    def dialect(self):
        return Dialect("codex", "Codex", timeout=7200, status_interval=30, cancel_grace=30)

    async def start(self, work):
        return await self.jobs.start("codex-start", Plan(work), background=True)

    async def tool(self, name, job=None, **arguments):
        arguments |= {"jobId": job.id} if job else {}
        return (
            await TOOLS[name].run(self, TOOLS[name].parse(arguments), Call(TOOLS[name].name))
        ).data


@pytest.fixture
def bridge(tmp_path, monkeypatch):
    async def in_this_thread(function, *args, **options):  # or the clock would jump past it
        await trio.lowlevel.checkpoint()
        return function(*args)

    monkeypatch.setattr(trio.to_thread, "run_sync", in_this_thread)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)

    @asynccontextmanager
    async def open_bridge():
        provider = Provider(Scripted, "", list(TOOLS.values()))
        async with open_runtime(provider, Settings(), Project(tmp_path)) as runtime:
            yield runtime

    return open_bridge


def answering(text, after=0):
    async def work(job):
        await job.accept()
        await trio.sleep(after)
        return text

    return work


async def chatter(job):
    await job.accept()
    for step in range(10**6):
        job.report(f"step {step}")
        await trio.sleep(7)


async def test_the_hard_deadline_never_moves(bridge, autojump_clock):
    async with bridge() as runtime:
        job = await runtime.start(chatter)
        await job.wait_ended()
    assert (job.record.error["code"], trio.current_time()) == ("codex_hard_timeout", 7200)


async def test_progress_is_paced_and_flushed_but_the_end_is_not_held_back(bridge, autojump_clock):
    async def work(job):
        await job.accept()
        for step in ("first", "second"):
            await trio.sleep(1)
            job.report(step)
        await trio.sleep(38)
        return "done"

    seen, cursor = [], 1
    async with bridge() as runtime:
        job = await runtime.start(work)
        await trio.sleep(0.5)
        while not job.record.terminal:
            status = await runtime.tool("status", job, cursor=cursor)
            seen.append((trio.current_time(), status["message"]))
            cursor = status["cursor"]
    assert seen == [(30, "Codex: second"), (40, "Codex: completed")]


async def test_a_job_that_ignores_its_cancel_ends_after_the_grace(bridge, autojump_clock):
    async def stubborn(job):
        with trio.CancelScope(shield=True):
            await trio.sleep(100)
        await trio.sleep_forever()

    async with bridge() as runtime:
        job = await runtime.start(stubborn)
        await trio.sleep(1)
        assert (await runtime.tool("cancel", job))["state"] == "canceling"
        await job.wait_ended()
        assert (job.record.state, trio.current_time()) == ("canceled", 31)
        assert runtime.jobs.working() == [job]
        await trio.sleep(70)
        assert runtime.jobs.working() == []


async def test_work_that_finishes_anyway_is_completed(bridge, autojump_clock):
    async def work(job):
        try:
            await trio.sleep_forever()
        finally:
            job.answer = "just in time"

    async with bridge() as runtime:
        job = await runtime.start(work)
        await trio.sleep(1)
        job.cancel()
        await job.wait_ended()
        assert (await runtime.tool("result", job))["text"] == "just in time"


async def test_a_crash_fails_one_job(bridge, autojump_clock):
    async def crash(job):
        raise RuntimeError("private detail")

    async with bridge() as runtime:
        ids = [(await runtime.start(work)).id for work in (crash, answering("fine", 5))]
        crashed, fine = (await runtime.tool("wait", jobIds=ids))["jobs"]
    assert (crashed["code"], fine["text"]) == ("codex_job_failed", "fine")
    assert "private" not in str(crashed)


async def test_a_start_that_meets_the_shutdown_is_refused_and_recorded(
    bridge, nursery, monkeypatch
):
    async def slow_save(record):
        await closed.wait()
        await save(record)

    async def start():
        with pytest.raises(ToolError, match="shutting down"):
            await runtime.start(answering("never"))
        refused.set()

    closed, refused = trio.Event(), trio.Event()
    async with bridge() as runtime:
        save = runtime.jobs.store.save
        monkeypatch.setattr(runtime.jobs.store, "save", slow_save)
        nursery.start_soon(start)
        await trio.testing.wait_all_tasks_blocked()
    closed.set()
    await refused.wait()
    assert [record.state for record in await runtime.jobs.store.heads()] == ["canceled"]


async def test_an_unanswered_request_expires(bridge, autojump_clock):
    async def work(job):
        return await job.ask(Interaction("command_approval", "turn", lifetime=600))

    async with bridge() as runtime:
        job = await runtime.start(work)
        assert (await runtime.tool("wait", jobIds=[job.id]))["jobs"][0]["needsAnswer"]
        await job.wait_ended()
    assert (job.record.error["code"], trio.current_time()) == ("codex_interaction_timeout", 600)


async def test_a_blocking_call_shows_each_of_two_requests_made_at_once(bridge, autojump_clock):
    async def work(job):
        await job.accept()
        async with trio.open_nursery() as nursery:
            for name in ("first", "second"):
                request = Interaction("command_approval", "turn", lifetime=600, display=name)
                nursery.start_soon(job.ask, request)
        return "both were answered"

    async def elicit(form):
        await trio.sleep(1)
        return Filled("accept", {"decision": "accept"})

    async with bridge() as runtime:
        run = calls.blocking(lambda *_: Plan(work))
        reply = await run(runtime, None, Call("codex", elicit=elicit))
    assert (reply.text, trio.current_time()) == ("both were answered", 2)


def test_a_whole_number_may_be_written_with_a_point():
    assert TOOLS["status"].parse({"jobId": "j", "cursor": 3.0}).cursor == 3
    with pytest.raises(ToolError, match="cursor must be a whole number"):
        TOOLS["status"].parse({"jobId": "j", "cursor": 3.5})


async def test_limits_refuse_one_call_and_lose_no_result(bridge, autojump_clock, nursery):
    async with bridge() as runtime:
        done = []
        for number in range(40):
            done.append(await runtime.start(answering(str(number))))
            await done[-1].wait_ended()
        for _ in range(8):
            await runtime.start(chatter)
        with pytest.raises(ToolError) as refusal:
            await runtime.start(chatter)
        assert (refusal.value.code, refusal.value.fields["activeJobs"]) == ("capacity_exceeded", 8)
        assert len(runtime.jobs.all()) == 32
        assert (await runtime.tool("result", done[0]))["text"] == "0"

        blocking = calls.blocking(lambda runtime, arguments: Plan(answering("hi", 10)))
        for _ in range(32):
            nursery.start_soon(blocking, runtime, None, Call("codex"))
        await trio.sleep(1)
        with pytest.raises(ToolError, match="32 blocking calls"):
            await blocking(runtime, None, Call("codex"))
        await trio.sleep(10)
        assert (await blocking(runtime, None, Call("codex"))).text == "hi"


async def test_commentary_keeps_its_end_at_absolute_offsets(bridge, autojump_clock):
    async def work(job):
        for letter in "abc":
            job.comment(letter * ((1 << 19) - 2))
        return ""

    async with bridge() as runtime:
        job = await runtime.start(work)
        await job.wait_ended()
    async with bridge() as runtime:
        page = await runtime.tool("commentary", job)
    assert (page["truncatedBefore"], page["startOffset"], set(page["text"])) == (
        True,
        1 << 19,
        {"b"},
    )


async def test_a_wait_in_another_bridge_wakes_with_the_job(bridge, autojump_clock):
    async with bridge() as owner, bridge() as other:
        job = await owner.start(answering("far away", 100))
        (entry,) = (await other.tool("wait", jobIds=[job.id]))["jobs"]
        assert (entry["text"], trio.current_time()) == ("far away", 100)
        job = await owner.start(chatter)
        (entry,) = (await other.tool("wait", jobIds=[job.id]))["jobs"]
        assert (entry["state"], trio.current_time()) == ("running", 340)


async def test_an_owner_that_holds_its_lock_is_alive_though_it_cannot_be_reached(
    bridge, autojump_clock
):
    async with bridge() as owner, bridge() as other:
        job = await owner.start(answering("kept", 100))
        os.unlink(f"{owner.presence.address}.sock")
        with pytest.raises(ToolError) as refusal:
            await other.tool("status", job, cursor=0)
        assert refusal.value.code == "job_owner_unresponsive"
        await job.wait_ended()
        assert (await other.tool("result", job))["text"] == "kept"


async def test_results_are_private_and_deleted_after_a_day(bridge, autojump_clock, monkeypatch):
    async with bridge() as runtime:
        job = await runtime.start(answering("kumquat"))
        await job.wait_ended()
    path, now = runtime.jobs.store.path, time.time()
    assert path.stat().st_mode & 0o777 == 0o600
    async with bridge() as runtime:
        monkeypatch.setattr(time, "time", lambda: now + store.RETENTION - 60)
        assert (await runtime.tool("result", job))["text"] == "kumquat"
        monkeypatch.setattr(time, "time", lambda: now + store.RETENTION + 60)
        await trio.sleep(61)
        assert b"kumquat" not in path.read_bytes()
        with pytest.raises(ToolError, match="no such job"):
            await runtime.tool("result", job)


@contextmanager
def full_disk(size):
    handler, limits = (
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


async def test_a_full_disk_loses_no_answer_even_for_another_bridge(bridge, autojump_clock):
    async with bridge() as owner, bridge() as other:
        job = await owner.start(answering("x" * (4 << 20), 5))
        with full_disk(1 << 20):
            await job.wait_ended()
        await trio.sleep(7200)
        for runtime in (owner, other):
            page = await runtime.tool("result", job)
            assert page["endOffset"] == 4 << 20
            assert "will not outlive" in page["warnings"][0]
            assert (await runtime.tool("wait", jobIds=[job.id]))["jobs"][0]["text"]


async def test_a_damaged_store_is_a_typed_error_and_memory_still_serves(bridge, autojump_clock):
    async with bridge() as runtime:
        job = await runtime.start(answering("kept", 5))
        await trio.sleep(1)
        runtime.jobs.store.path.write_bytes(b"not a database" * 100)
        assert (await runtime.tool("wait", jobIds=[job.id]))["jobs"][0]["text"] == "kept"
        assert [row["jobId"] for row in (await runtime.tool("jobs"))["jobs"]] == [job.id]
        with pytest.raises(ToolError) as refusal:
            await runtime.start(answering("never"))
    assert refusal.value.code == "job_store_unavailable"
    assert str(runtime.jobs.store.path) in refusal.value.message


async def test_a_newer_store_is_refused_untouched(bridge, autojump_clock):
    async with bridge() as runtime:
        path = runtime.jobs.store.path
        path.parent.mkdir(parents=True)
        with closing(sqlite3.connect(path)) as db:
            db.executescript("CREATE TABLE future (x); PRAGMA user_version = 2")
        before = path.read_bytes()
        with pytest.raises(ToolError) as refusal:
            await runtime.start(answering("never"))
    assert (refusal.value.code, path.read_bytes()) == ("job_store_too_new", before)


async def test_a_store_of_version_1_opens(bridge, autojump_clock):
    record = {"id": "old", "tool": "codex-start", "owner": "/gone", "created": time.time()}
    record |= {"state": "completed", "facts": {"threadId": "t"}}
    async with bridge() as runtime:
        runtime.jobs.store.path.parent.mkdir(parents=True)
        with closing(sqlite3.connect(runtime.jobs.store.path)) as db, db:
            db.executescript(
                "CREATE TABLE jobs (id TEXT PRIMARY KEY, created REAL NOT NULL, ended REAL, record "
                "BLOB NOT NULL, commentary TEXT NOT NULL, result TEXT NOT NULL);"
                "PRAGMA user_version = 1"
            )
            row = ("old", time.time(), time.time(), json.dumps(record).encode(), "", "answer")
            db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)
        page = await runtime.tool("result", jobId="old")
    assert (page["text"], page["threadId"]) == ("answer", "t")


async def test_a_thread_policy_of_version_1_opens(bridge, autojump_clock):
    worktree = {"path": "/w", "branch": "b", "git_dir": "/g/w", "common_dir": "/g", "origin": "/o"}
    stored = {"version": 1, "cwd": "/w/app", "sandbox": "workspace-write", "model": "m"}
    stored |= {"effort": "low", "subagents": True, "worktree": worktree}
    async with bridge() as runtime:
        path = runtime.state_dir / "threads" / f"{hashlib.sha256(b'thread').hexdigest()}.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(stored))
        assert stored.items() <= msgspec.to_builtins(Threads(runtime).load("thread")).items()


async def test_a_dead_bridges_job_expires_in_a_project_never_used_again(
    bridge, autojump_clock, tmp_path, monkeypatch
):
    forgotten = store.Store(tmp_path / ".local/state/mcp-agents/codex/projects/other/v1")
    await forgotten.save(Record(id="lost", tool="codex-start", owner="/gone", created=time.time()))
    async with bridge():
        await trio.sleep(61)
        tomorrow = time.time() + 24 * 3600 + 1
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        await trio.sleep(3600)
    with closing(sqlite3.connect(forgotten.path)) as db:
        assert db.execute("SELECT id FROM jobs").fetchall() == []
