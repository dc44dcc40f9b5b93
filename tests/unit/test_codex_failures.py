"""How a Codex turn that gave no answer is explained."""

from functools import reduce

import pytest

from mcp_agents.agents.codex import turn


def ended(*events, status="completed", failure=None):
    last = turn.TurnCompleted(turn.NativeTurn("id", status, failure))
    return reduce(turn.advance, [*events, last], turn.Turn())


@pytest.mark.parametrize(
    ("failure", "way_out"),
    [
        (turn.Failure("No such model", "modelNotFound"), "a new thread with another model"),
        (turn.Failure("Too long", "contextWindowExceeded"), "start a new thread"),
        (turn.Failure("unexpected status 401", {"httpConnectionFailed": {}}), "the API key"),
        (turn.Failure("Busy", "serverOverloaded"), "reply to the thread to try again"),
    ],
)
def test_a_reply_is_advised_only_where_it_can_help(failure, way_out):
    assert way_out in turn.error_of(ended(status="failed", failure=failure), []).message


def test_a_hook_that_refused_the_prompt_is_quoted():
    def hook(event):
        return turn.HookCompleted(turn.HookRun(event, "blocked", [turn.HookEntry("It has a key")]))

    error = turn.error_of(ended(hook("userPromptSubmit")), [])
    assert "hooks refused the prompt (It has a key)" in error.message
    assert turn.error_of(ended(hook("preToolUse")), []) is None
    answer = turn.ItemCompleted(turn.Item("agentMessage", text="Done"))
    assert turn.error_of(ended(answer, hook("userPromptSubmit")), []) is None
