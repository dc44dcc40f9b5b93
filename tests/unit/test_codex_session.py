"""The Codex session's state machine: a frame goes in, and events and state come out."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents import events
from mcp_agents.agents.codex import turn
from mcp_agents.agents.codex.session import Session
from mcp_agents.errors import ToolError


class Driven(Session):
    """A session whose prompt has been sent."""

    def __init__(self):
        self.emitted = []
        super().__init__(self.emitted.append, lambda: None)
        self.thread_id = "T"
        self.begin()
        self.send("turn/started", turn={"id": "U"})

    def send(self, method, request_id=None, thread="T", **params):
        raw = msgspec.Raw(msgspec.json.encode(params | {"threadId": thread}))
        self.receive(jsonrpc.Frame(method, request_id, raw), thread)

    def item(self, when, kind, **fields):
        self.send(f"item/{when}", item={"type": kind, "id": "i"} | fields)

    def answer(self, text):
        self.item("completed", "agentMessage", id="m", text=text, phase="final_answer")
        self.send("turn/completed", turn={"id": "U", "status": "completed"})

    def spend(self, total):
        usage = {"total": {"totalTokens": total}, "last": {"totalTokens": 10}}
        self.send("thread/tokenUsage/updated", tokenUsage=usage)

    def take(self):
        taken = [event for event in self.emitted if event is not events.ALIVE]
        self.emitted.clear()
        return taken


def test_a_step_ends_with_its_command_and_a_remark_is_passed_on():
    session = Driven()
    session.item("started", "commandExecution", command="make")
    session.item("completed", "commandExecution")
    session.item("completed", "agentMessage", text="Built.", phase="commentary")
    assert session.take() == [
        events.StepStarted("i", "running command 1", "make"),
        events.StepEnded("i"),
        events.Remark("Built."),
        events.Partial("Built."),
    ]
    assert session.outcome() == "for_turn"
    session.answer("Done.")
    assert (session.outcome().answer, session.warnings()) == ("Done.", [])
    assert session.outcome() == "for_nothing"


def test_a_background_command_suspends_no_idle_limit_and_is_warned_of():
    session = Driven()
    session.item("started", "commandExecution")
    session.spend(10)
    assert events.StepEnded("i") in session.take()
    session.answer("It is serving.")
    session.outcome()
    assert "does not outlive its turn" in session.warnings()[0]


def test_a_retry_is_no_activity_and_names_its_cause():
    session = Driven()
    session.take()
    error = {"message": "Reconnecting 1/5", "additionalDetails": "429 Too Many Requests"}
    session.send("error", error=error, willRetry=True)
    assert session.emitted == [events.Retrying("429 Too Many Requests")]


def test_declined_actions_are_counted():
    session = Driven()
    for _ in range(12):
        session.item("completed", "commandExecution", status="declined")
    assert session.warnings() == ["12 actions were declined, and did not run"]


def test_a_goals_turns_are_booked_to_its_own_job():
    session = Driven()
    session.note_goal({"status": "active"})
    session.spend(10)
    session.spend(10)
    session.answer("First")
    spent, partial = session.take()
    assert (spent.usage.total_tokens, partial.text) == (10, "First")
    assert (session.outcome().answer, session.outcome()) == ("First", "for_goal")
    session.send("turn/started", turn={"id": "V"})
    session.spend(20)
    session.answer("Second")
    session.send("thread/goal/updated", goal={"status": "complete"})
    assert (session.take(), session.goal_goes_on) == ([], True)
    session.pursue()
    spent, partial = session.take()
    assert (spent.usage.total_tokens, partial.text) == (10, "Second")
    assert (session.outcome().answer, session.outcome()) == ("Second", "for_nothing")


def test_a_subagents_turn_is_not_the_answer():
    session = Driven()
    session.send("turn/completed", thread="other", turn={"id": "W", "status": "completed"})
    assert session.outcome() == "for_turn"


def test_an_answer_survives_a_later_death_but_not_an_earlier_lost_message():
    session = Driven()
    session.answer("Done.")
    session.fail(ToolError("died", ""))
    assert session.outcome().answer == "Done."
    session = Driven()
    session.receive_oversized(jsonl.Oversized(b'{"method":"item/completed"', b""))
    session.answer("An earlier message")
    with pytest.raises(ToolError, match="over 64 MiB"):
        session.outcome()


def test_a_request_carries_its_patch_and_is_withdrawn_when_codex_resolves_it():
    session = Driven()
    session.item("started", "fileChange", changes=[{"path": "/a", "diff": "+hi"}])
    session.send("item/fileChange/requestApproval", request_id=0, itemId="i")
    assert session.requests.popleft().changes == [turn.Change("/a", "+hi")]
    assert session.open_requests == {0}
    session.send("serverRequest/resolved", requestId=0)
    assert session.open_requests == set()


def test_an_unreadable_event_fails_the_turn():
    session = Driven()
    session.send("item/started", item=7)
    with pytest.raises(ToolError, match="cannot be read"):
        session.outcome()


def message(text, **fields):
    return turn.ItemCompleted(turn.Item("agentMessage", text=text, **fields))


TURN_EVENTS = st.one_of(
    st.just(turn.TurnStarted(turn.NativeTurn("t"))),
    st.sampled_from(["completed", "interrupted", "failed"]).map(
        lambda status: turn.TurnCompleted(turn.NativeTurn("t", status))
    ),
    st.builds(
        message, st.text(max_size=3), phase=st.sampled_from([None, "commentary", "final_answer"])
    ),
    st.just(message("A question?", phase="final_answer", delivery="async")),
    st.just(turn.ItemStarted(turn.Item("agentMessage", text="A draft"))),
    st.just(turn.Errored(turn.Failure("retrying"), True)),
)


@given(st.lists(TURN_EVENTS))
def test_a_turn_ends_once_with_the_last_final_answer_before_that(events):
    state = turn.Turn()
    for event in events:
        state = turn.advance(state, event)
    ends = [n for n, event in enumerate(events) if isinstance(event, turn.TurnCompleted)]
    counted = events[: ends[0]] if ends else events
    said = [e.item for e in counted if isinstance(e, turn.ItemCompleted) and not e.item.delivery]
    finals = [item for item in said if item.phase == "final_answer"]
    assert state.answer == ((finals or said)[-1].text if said else "")
    assert state.ending == (events[ends[0]].turn.status if ends else None)
    assert (turn.error_of(state, []) is None) == (state.ending == "completed")


def test_a_sleep_is_a_step_and_so_no_silence():
    session = Driven()
    session.item("started", "sleep")
    assert [type(event) for event in session.take()] == [events.StepStarted]
