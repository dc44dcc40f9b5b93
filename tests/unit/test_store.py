"""What is stored stays whole, private and findable, whatever happens to the disk."""

import resource
import shutil
import signal
import sqlite3
import time
import tracemalloc
from contextlib import closing, contextmanager

import pytest
import trio

from mcp_agents import presence, state
from mcp_agents.jobs import directory, store
from mcp_agents.jobs.record import Record
from mcp_agents.turns.outcome import Answered, Changed
from mcp_agents.workspace import ChangedFile
from supervisors import open_companions

DAY = 24 * 3600


async def test_results_are_private_and_kept_for_thirty_days(
    open_bridge, autojump_clock, monkeypatch
):
    async with open_bridge() as bridge:
        job = await bridge.start("sleep 1\nanswer kumquat")
        await job.wait_ended()
    path, now = bridge.engine.store.path, time.time()
    assert path.stat().st_mode & 0o777 == 0o600
    async with open_bridge() as bridge:
        monkeypatch.setattr(time, "time", lambda: now + 30 * DAY - 60)
        assert (await bridge.tool("result", job))["text"] == "kumquat"
        assert b"kumquat" in path.read_bytes()
        monkeypatch.setattr(time, "time", lambda: now + 30 * DAY + 60)
        await trio.sleep(61)
        assert b"kumquat" not in path.read_bytes()
        assert (await bridge.refusal("result", job))["code"] == "job_not_found"


async def test_a_listing_reads_none_of_a_large_record(open_bridge, autojump_clock):
    async def work(job):
        job.emit(Changed([ChangedFile(f"src/{number}.py", "added") for number in range(20_000)]))
        job.emit(Answered("x" * 500_000))

    async with open_bridge() as bridge:
        for _ in range(5):
            await (await bridge.start_work(work)).wait_ended()
        await trio.sleep(1)
        tracemalloc.start()
        try:
            rows = (await bridge.tool("jobs"))["jobs"]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(rows) == 5 and peak < 200_000


@contextmanager
def full_disk(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


async def test_a_full_disk_loses_no_answer_even_for_another_bridge(open_bridge, autojump_clock):
    async def work(job):
        await trio.sleep(5)
        job.emit(Answered("x" * (4 << 20)))

    async with open_bridge() as owner, open_bridge() as other:
        job = await owner.start_work(work)
        with full_disk(1 << 20):
            await job.wait_ended()
        await trio.sleep(7200)
        for bridge in (owner, other):
            page = await bridge.tool("result", job)
            assert page["endOffset"] == 4 << 20
            assert "will not outlive" in page["warnings"][0]
            assert (await bridge.finish(job))["text"]


async def test_a_damaged_store_is_a_typed_error_and_memory_still_serves(
    open_bridge, autojump_clock
):
    async with open_bridge() as bridge:
        job = await bridge.start("sleep 5\nanswer kept")
        bridge.engine.store.path.write_bytes(b"not a database" * 100)
        assert (await bridge.finish(job))["text"] == "kept"
        assert [row["jobId"] for row in (await bridge.tool("jobs"))["jobs"]] == [job.id]
        refused = await bridge.refusal("start", **bridge.ask("never"))
    assert refused["code"] == "job_store_unavailable"
    assert str(bridge.engine.store.path) in refused["message"]


async def test_a_result_is_stored_though_the_state_was_deleted_under_its_job(
    open_bridge, autojump_clock
):
    async with open_bridge() as owner:
        job = await owner.start("sleep 100\nanswer kept")
        shutil.rmtree(state.state_root())
        await job.wait_ended()
        async with open_bridge() as other:
            assert (await other.tool("result", job))["text"] == "kept"
            later = await owner.start("sleep 100")
            assert (await other.tool("status", later, cursor=0, wait_ms=0))["state"] == "running"


async def test_a_wait_in_another_bridge_outlasts_the_deletion_of_the_state(
    open_bridge, autojump_clock
):
    async with open_bridge() as owner, open_bridge() as other, open_companions() as nursery:
        job = await owner.start("sleep 100\nanswer kept")
        nursery.start_soon(directory.keep_findable, owner.engine)
        assert (await other.tool("status", job, cursor=0, wait_ms=0))["state"] == "running"
        shutil.rmtree(state.state_root())
        assert (await other.finish(job))["text"] == "kept"


async def test_a_job_that_nobody_stores_again_is_awaited_only_once(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        bridge.runtime.jobs.remember(Record(id="lost", tool="toy-start", owner="1-x", created=0))
        for job_id, elapsed in (("other", 0), ("lost", 5), ("lost", 5)):
            assert (await bridge.refusal("result", jobId=job_id))["code"] == "job_not_found"
            assert trio.current_time() == pytest.approx(elapsed)


async def test_a_result_is_stored_though_the_state_is_deleted_in_mid_save(tmp_path, monkeypatch):
    def delete_and_write(*arguments):
        monkeypatch.undo()
        shutil.rmtree(tmp_path / "state")
        store._write(*arguments)

    monkeypatch.setattr(store, "_write", delete_and_write)
    jobs = store.Store(tmp_path / "state", "toy")
    fields = {"tool": "toy-start", "owner": "1-x", "created": 0, "state": "completed"}
    await jobs.save(Record(id="job", result="kept", **fields))
    assert (await jobs.load("job")).result == "kept"


async def test_the_owners_result_replaces_a_guess_that_it_had_died(open_bridge, autojump_clock):
    async with open_bridge() as owner, open_bridge() as other:
        job = await owner.start("sleep 100\nanswer kept")
        presence.file_of(owner.engine.owner, ".lock").unlink()
        assert (await other.refusal("result", job))["code"] == "toy_outcome_unknown"
        await job.wait_ended()
        assert (await other.tool("result", job))["text"] == "kept"


async def test_a_job_lives_for_a_bridge_that_sees_the_state_at_another_path(
    open_bridge, autojump_clock, tmp_path, monkeypatch
):
    async with open_bridge() as owner:
        job = await owner.start("sleep 100\nanswer kept")
        (tmp_path / "home/.local/state").rename(tmp_path / "mounted")
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "mounted"))
        async with open_bridge() as other:
            assert (await other.tool("status", job, cursor=0, wait_ms=0))["state"] == "running"


async def test_a_newer_store_is_refused_untouched(open_bridge, autojump_clock):
    async with open_bridge() as bridge:
        path = bridge.engine.store.path
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"CREATE TABLE future (x); PRAGMA user_version = {store.VERSION + 1}")
        before = path.read_bytes()
        refused = await bridge.refusal("", **bridge.ask("never"))
    assert (refused["code"], path.read_bytes()) == ("job_store_too_new", before)


@pytest.mark.parametrize(
    ("change", "code"),
    [(b'"version":2', "thread_policy_too_new"), (b'"version', "thread_policy_unreadable")],
)
async def test_a_newer_or_damaged_policy_is_refused_untouched(
    open_bridge, autojump_clock, change, code
):
    async with open_bridge() as bridge:
        thread_id = (await bridge.tool("", **bridge.ask("hi")))["threadId"]
        (file,) = bridge.engine.store.path.parent.glob("threads/*")
        file.write_bytes(stored := file.read_bytes().replace(b'"version":1', change))
        assert (await bridge.refusal("reply", threadId=thread_id, prompt="hi"))["code"] == code
    assert file.read_bytes() == stored


async def test_a_dead_bridges_job_expires_in_a_project_never_used_again(
    open_bridge, autojump_clock, monkeypatch
):
    def stored_ids():
        with closing(sqlite3.connect(forgotten.path)) as db:
            return db.execute("SELECT id FROM jobs").fetchall()

    forgotten = store.Store(state.state_root() / "toy/projects/other/v1", "toy")
    await forgotten.save(Record(id="lost", tool="toy-start", owner="1-gone", created=time.time()))
    async with open_bridge():
        await trio.sleep(61)
        assert stored_ids() == [("lost",)]
        next_month = time.time() + 30 * DAY + 1
        monkeypatch.setattr(time, "time", lambda: next_month)
        await trio.sleep(3600)
    assert stored_ids() == []
