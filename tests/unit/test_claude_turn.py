"""What Claude Code's stream adds up to, and when a turn is tried again. No CLI runs here."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_agents.agents import events
from mcp_agents.agents.claude import failures
from mcp_agents.agents.claude.stream import parse
from mcp_agents.agents.claude.turn import Attempt, next_step, usage

IDLE = {"num_turns": 1, "duration_api_ms": 0, "usage": {"input_tokens": 0}, "modelUsage": {}}
CREDITS = {"type": "result", "is_error": True, "api_error": "model_requires_usage_credits", **IDLE}
EMPTY = {"type": "result", "result": " ", "num_turns": 2}
ANSWER = {"type": "result", "result": "yes"}
OVERLOADED = {"type": "result", "is_error": True, "api_error_status": 429, **IDLE}
TOOL = {"type": "assistant", "message": {"model": "m", "content": [{"type": "tool_use"}]}}
REJECTED = {"type": "system", "subtype": "api_retry", "error_status": 401}


def attempt(*events, sent=("a",)):
    run = Attempt(set(sent))
    for event in events:
        run.take(parse(json.dumps(event).encode()))
    return run


@pytest.mark.parametrize(
    ("runs", "may_continue", "step"),
    [
        ([[ANSWER]], False, "stop"),
        ([[]], True, "stop"),
        ([[OVERLOADED]], True, "stop"),
        ([[CREDITS]], False, "switch"),
        ([[CREDITS], [CREDITS]], True, "stop"),
        ([[TOOL, CREDITS]], False, "stop"),
        ([[TOOL, CREDITS]], True, "switch_and_continue"),
        ([[{"type": "stream_event", "event": {}}, CREDITS]], False, "stop"),
        ([[{"type": "assistant", "message": 3}, CREDITS]], False, "stop"),
        ([[EMPTY]], False, "repeat"),
        ([[TOOL, EMPTY]], True, "stop"),
        ([[EMPTY], [EMPTY]], True, "stop"),
        ([[CREDITS], [EMPTY]], False, "repeat"),
        ([[EMPTY], [CREDITS]], False, "stop"),
        ([[EMPTY], [CREDITS]], True, "switch_and_continue"),
        ([[TOOL, CREDITS], [EMPTY]], True, "stop"),
    ],
)
def test_what_follows_an_attempt(runs, may_continue, step):
    attempts = [attempt(*run) for run in runs]
    assert next_step(attempts, may_switch=True, may_continue=may_continue) == step


def test_a_model_that_somebody_chose_is_never_switched():
    assert next_step([attempt(CREDITS)], may_switch=False, may_continue=True) == "stop"


@pytest.mark.parametrize(
    "doubt",
    [
        *({key: None} for key in IDLE),
        {"num_turns": 2},
        {"duration_api_ms": 5},
        {"usage": {"cache_read_input_tokens": 1}},
        {"modelUsage": {"m": {}}},
        {"permission_denials": [{}]},
        {"total_cost_usd": 0.01},
        {"subagent_stats": {"by_type": {"a": 1}}},
        {"usage": {"server_tool_use": {"web_search_requests": 1}}},
        {"usage": {"cache_creation": {"ephemeral_5m_input_tokens": 1}}},
        {"usage": {"output_tokens_details": {"thinking_tokens": 1}}},
        {"usage": {"iterations": [{}]}},
    ],
)
def test_missing_or_contrary_evidence_withholds_the_replay(doubt):
    assert next_step([attempt(CREDITS | doubt)], may_switch=True, may_continue=False) == "stop"


RUN = st.tuples(st.booleans(), st.sampled_from([CREDITS, EMPTY, ANSWER, OVERLOADED]))


@given(st.lists(RUN, min_size=3, max_size=3), st.booleans())
def test_there_are_three_attempts_at_most_and_no_side_effect_is_repeated(runs, may_continue):
    attempts = []
    for used_tool, result in runs:
        attempts.append(attempt(*[TOOL] * used_tool, result))
        step = next_step(attempts, may_switch=True, may_continue=may_continue)
        if step == "stop":
            return
        assert step == "switch_and_continue" or not any(each.tool_ran for each in attempts)
    pytest.fail("a fourth attempt")


def test_an_attempt_lasts_until_every_message_is_answered():
    first = ANSWER | {"user_message_uuids": ["a"], "usage": {"input_tokens": 1, "output_tokens": 2}}
    cached = {"cache_read_input_tokens": 10, "cache_creation_input_tokens": 20}
    second = {"type": "result", "result": "and", "user_message_uuids": ["b"], "usage": cached}
    assert not attempt(first, sent="ab").over
    both = attempt(first, {"type": "new"}, [1], second, sent="ab")
    assert (both.over, both.text) == (True, "yes\n\nand")
    assert usage([both]) == events.Usage(
        input_tokens=31, cached_input_tokens=10, output_tokens=2, total_tokens=33
    )


def told(run, *frames):
    return [event for frame in frames for event in run.take(parse(json.dumps(frame).encode()))]


def said(block):
    return {"type": "assistant", "message": {"model": "m", "content": [block]}}


def test_a_step_ends_with_its_result_and_only_words_before_a_tool_are_a_remark():
    command = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}
    ended = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1"}]}}
    words = [said({"type": "text", "text": text}) for text in ("Looking.", "yes")]
    assert told(Attempt(), words[0], said(command), ended, words[1], ANSWER) == [
        events.Configured(model="m"),
        events.Partial("Looking."),
        events.Remark("Looking."),
        events.StepStarted("1", "running a command", "ls"),
        events.StepEnded("1"),
        events.Partial("Looking.\n\nyes"),
    ]


def test_a_spent_limit_is_told_with_the_time_when_it_resets():
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 60}}
    retry = REJECTED | {"error_status": 429, "error": "rate_limit"}
    run, when = Attempt(), "1970-01-01T00:01:00+00:00"
    cause = "Claude's API answers 429 (rate_limit)"
    assert told(run, limit, retry, OVERLOADED) == [events.Retrying(cause, when)]
    assert failures.reported(run.results[-1], run.resets_at).fields == {"resetsAt": when}


def test_only_repeated_rejections_end_an_attempt():
    assert not attempt(REJECTED, REJECTED, TOOL, REJECTED, REJECTED).over
    assert attempt(REJECTED, REJECTED, REJECTED).over


def test_an_unreadable_result_is_a_failure_and_not_a_wait():
    run = attempt({"type": "result", "result": 5})
    assert run.over and run.results[-1].is_error
