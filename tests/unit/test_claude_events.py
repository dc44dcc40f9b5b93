import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_agents.providers.claude.events import Attempt, next_step, parse, usage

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
    ("runs", "harmless", "step"),
    [
        ([[ANSWER]], False, "stop"),
        ([[]], True, "stop"),
        ([[OVERLOADED]], True, "stop"),
        ([[CREDITS]], False, "switch"),
        ([[CREDITS], [CREDITS]], True, "stop"),
        ([[TOOL, CREDITS]], False, "stop"),
        ([[TOOL, CREDITS]], True, "switch"),
        ([[{"type": "stream_event"}, CREDITS]], False, "stop"),
        ([[{"type": "assistant", "message": 3}, CREDITS]], False, "stop"),
        ([[EMPTY]], False, "repeat"),
        ([[TOOL, EMPTY]], True, "stop"),
        ([[EMPTY], [EMPTY]], True, "stop"),
        ([[CREDITS], [EMPTY]], False, "repeat"),
        ([[EMPTY], [CREDITS]], False, "stop"),
        ([[EMPTY], [CREDITS]], True, "switch"),
    ],
)
def test_what_follows_an_attempt(runs, harmless, step):
    assert next_step([attempt(*run) for run in runs], harmless=harmless) == step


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
    assert next_step([attempt(CREDITS | doubt)], harmless=False) == "stop"


RUN = st.tuples(st.booleans(), st.sampled_from([CREDITS, EMPTY, ANSWER, OVERLOADED]))


@given(st.lists(RUN, min_size=3, max_size=3), st.booleans())
def test_there_are_three_attempts_at_most_and_no_side_effect_is_repeated(runs, harmless):
    attempts = []
    for used_tool, result in runs:
        attempts.append(attempt(*[TOOL] * used_tool, result))
        if next_step(attempts, harmless=harmless) == "stop":
            return
        assert harmless or not used_tool
    pytest.fail("a fourth attempt")


def test_an_attempt_lasts_until_every_message_is_answered():
    first = ANSWER | {"user_message_uuids": ["a"], "usage": {"input_tokens": 1, "output_tokens": 2}}
    cached = {"cache_read_input_tokens": 10, "cache_creation_input_tokens": 20}
    second = {"type": "result", "result": "and", "user_message_uuids": ["b"], "usage": cached}
    assert not attempt(first, sent="ab").over
    both = attempt(first, {"type": "new"}, [1], second, sent="ab")
    assert (both.over, both.text) == (True, "yes\n\nand")
    counts = {"inputTokens": 31, "cachedInputTokens": 10, "outputTokens": 2, "totalTokens": 33}
    assert usage([both]) == counts


def test_only_repeated_rejections_end_an_attempt():
    assert not attempt(REJECTED, REJECTED, TOOL, REJECTED, REJECTED).over
    assert attempt(REJECTED, REJECTED, REJECTED).over


def test_an_unreadable_result_is_a_failure_and_not_a_wait():
    run = attempt({"type": "result", "result": 5})
    assert run.over and run.results[-1].is_error
