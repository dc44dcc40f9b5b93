"""Properties of the framer, the pager and the job, on seeded random input."""

import json
import uuid
from types import SimpleNamespace

import msgspec
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents import events
from mcp_agents.errors import ToolError
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record
from mcp_agents.mcp import budget, server
from mcp_agents.mcp.views import Views
from mcp_agents.settings import Settings
from mcp_agents.turns.outcome import Answered, Outcome
from tests.support import toy_agent

VIEWS = Views("codex")
UNITS = st.text('a"\\\n\x01é汉🦊', min_size=1, max_size=5)
LONG_TEXT = st.builds(lambda unit, count: unit * count, UNITS, st.integers(0, 20_000))


def wire_size(reply):
    return (
        len(server._result(reply).model_dump_json(by_alias=True, exclude_none=True).encode()) + 150
    )


def record(facts=None, **fields):
    outcome = msgspec.convert(facts or {}, Outcome)
    fields |= {"outcome": outcome, "thread_id": outcome.thread_id}
    return Record(id=str(uuid.uuid4()), tool="codex", owner="", created=0, **fields)


@given(st.lists(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xe6", b"b" * 9])).map(b"".join)))
def test_framing_does_not_depend_on_how_the_bytes_arrive(chunks):
    framer = jsonl.Framer(limit=20)
    lines = [line for chunk in chunks for line in framer.feed(chunk)] + framer.finish()
    *whole, rest = b"".join(chunks).split(b"\n")
    expected = [*whole, rest] if rest else whole
    assert lines == [line if len(line) <= 20 else jsonl.Oversized(line, line) for line in expected]


@given(st.integers() | st.text(max_size=20), st.permutations(["jsonrpc", "id", "method", "params"]))
def test_an_oversized_frame_is_told_by_its_own_id_and_no_inner_one(request_id, order):
    members = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call"}
    members["params"] = {"id": "decoy", "prompt": '"id":7}' * 5000, "last": {"id": 8}}
    data, framer = (
        json.dumps({key: members[key] for key in order}).encode() + b"\n",
        jsonl.Framer(9000),
    )
    (line,) = [line for at in range(0, len(data), 999) for line in framer.feed(data[at : at + 999])]
    assert jsonrpc.id_of(line) == request_id


def test_half_a_surrogate_pair_loses_no_message():
    decoded = jsonl.decode(msgspec.json.Decoder(dict), b'{"a":"x\\ud800y","b":"\xff"}')
    assert decoded == {"a": "x\ufffdy", "b": "\ufffd"}


FACTS = st.fixed_dictionaries(
    {"threadId": st.uuids().map(str)},
    optional={
        "changedFiles": st.integers(0, 3000).map(
            lambda n: [{"path": "é" * 30, "status": "added"}] * n
        ),
        "output": LONG_TEXT,
        "warnings": st.just(['"' * 300] * 10),
    },
)


@given(LONG_TEXT, FACTS)
@settings(max_examples=40)
def test_pages_fit_and_add_up_to_the_answer(text, facts):
    job, pages, offset = record(state="completed", result=text, facts=facts), [], 0
    while not pages or not pages[-1].data["done"]:
        pages.append(VIEWS.result(job, offset))
        assert wire_size(pages[-1]) <= 36_000
        assert pages[-1].data["nextOffset"] > offset or not text
        offset = pages[-1].data["nextOffset"]
    assert "".join(page.data["text"] for page in pages) == text


@given(
    st.lists(st.tuples(LONG_TEXT, FACTS, st.booleans()), min_size=1, max_size=4), st.integers(1, 8)
)
@settings(max_examples=40)
def test_a_wait_fits_however_many_jobs_it_returns(specs, copies):
    jobs = [
        record(
            facts | {"partial": text}, state="failed", error={"code": "c", "message": "m" * 2000}
        )
        if failed
        else record(state="completed", result=text, facts=facts)
        for text, facts, failed in specs * copies
    ]
    reply = VIEWS.waited(jobs)
    assert wire_size(reply) <= 36_000
    for job, entry in zip(jobs, reply.data["jobs"], strict=True):
        assert (entry["jobId"], entry["threadId"]) == (job.id, job.thread_id)
        assert job.error or entry["text"] == job.result[: entry["nextOffset"]]
        assert ("output" in entry or "outputOmitted" in entry) == (
            job.outcome.output is not msgspec.UNSET
        )


def test_a_long_list_of_changes_does_not_push_a_short_output_out():
    facts = {"output": {"ok": True}, "changedFiles": [{"path": "p" * 50, "status": "added"}] * 500}
    page = VIEWS.result(record(state="completed", facts=facts), 0).data
    assert page["output"] == {"ok": True}
    assert len(page["changedFiles"]) + page["changedFilesOmitted"] == 500


def test_the_text_of_a_status_names_its_thread_and_its_error():
    job = record({"threadId": "a-thread"}, state="failed", error={"code": "a_code", "message": "m"})
    text = VIEWS.status(job).text
    assert "a-thread" in text and "a_code" in text


@given(UNITS, st.sampled_from(["codex", "claude"]))
def test_a_status_is_small(unit, name):
    job = record(state="running", message=unit * 200, facts={"threadId": str(uuid.uuid4())})
    job.elapsed, job.cursor = 7000, 200
    reply = Views(name).status(job)
    assert len(reply.text.encode()) + budget.size(reply.data) <= 700


@given(st.lists(st.sampled_from(["accept", "report", "wait", "cancel", "fail", "finish"])))
def test_a_job_only_moves_forward_and_its_cursor_counts_each_change(steps):
    order = {"starting": 0, "running": 1, "canceling": 2}

    async def run():
        job = Job(
            record(), SimpleNamespace(driver=toy_agent.DRIVER, settings=Settings()), can_ask=True
        )
        for number, step in enumerate(steps):
            before = msgspec.structs.replace(job.snapshot())
            match step:
                case "accept":
                    job.emit(events.Accepted())
                case "report":
                    job.emit(events.Phase(f"step {number}"))
                case "wait":
                    await trio.sleep(20)
                case "cancel":
                    job.cancel()
                case "fail":
                    job.stop(ToolError("broken", ""))
                case "finish" if not job.concluding:
                    if not job.stop_reason:
                        job.emit(Answered("answer"))
                    job.concluding = True
                    job.settle(job.conclusion(None))
            after = job.snapshot()
            assert order.get(after.state, 3) >= order.get(before.state, 3)
            assert after == before or not before.terminal
            changed = (after.state, after.message) != (before.state, before.message)
            assert (after.cursor > before.cursor) == changed

    trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
