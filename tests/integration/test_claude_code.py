"""`claude_code`, and what all of Claude's tools share: retries, failures and process handling."""

import json
import shlex

import pytest

from tests.support.scripted_anthropic import DONE, ECHO, NO_CREDITS, bash, directive
from tests.support.world import CLAUDE, installed, until

EMPTY = {"empty": True}


@pytest.fixture
def bridge(world):
    (world.home / ".claude").mkdir()
    settings = {"verbose": True, "permissions": {"allow": ["Bash"]}}  # Verbose prints an array.
    (world.home / ".claude/settings.json").write_text(json.dumps(settings))
    return lambda *flags, **options: world.bridge("--provider", "claude", *flags, **options)


def wrap_claude(world, template):
    world.script("claude", "#!/bin/sh\n" + template.format(shlex.quote(str(installed(CLAUDE)))))


async def test_a_question_is_answered_in_the_project(world, bridge, era):
    caller = {"CLAUDE_CODE_MESSAGING_TOKEN": "callers", "CODEX_THREAD_ID": "callers"}
    async with bridge(era=era, env=caller) as client:
        assert (await client.call("ping")).text == "pong"
        result = await client.call(
            "claude_code", prompt=directive(bash("pwd; env"), ECHO), model="x"
        )
    assert result["model"] == world.anthropic.requests[0].model and "threadId" not in result.data
    assert result.text.startswith(f"{world.project}\n")
    assert "MCP_AGENTS_DEPTH=1" in result.text and "callers" not in result.text
    assert not list(world.home.glob(".claude/projects/*/*.jsonl"))
    assert "pwd" not in json.dumps(client.progress)


async def test_prompts_and_answers_stay_text(world, bridge):
    async with bridge("--claude-model", "claude-opus-5", "--claude-effort", "low") as client:
        for prompt in ("/clear", "--help", '!ls "it\'s" $(é)\n\\', "long " * 420_000):
            assert (await client.call("claude_code", prompt=prompt)).text == "ok"
            assert prompt in world.anthropic.requests[-1].user_texts[-1]
        await client.call("claude_code", prompt={"n": 12}, timeout_ms="soon")
        request = world.anthropic.requests[-1]
        assert '{"n":12}' in request.user_texts[-1]
        assert (request.model, request.effort) == ("claude-opus-5", "low")
        world.anthropic.script = [{"text": (answer := "漢🙂" * 300_000)}]
        assert (await client.call("claude_code", prompt="a lot")).text == answer
        for arguments in ({}, {"prompt": " "}, {"prompt": "hi", "timeout_ms": 0}):
            assert (await client.refusal("claude_code", **arguments))["code"] == "invalid_arguments"


async def test_a_missing_old_or_broken_cli_costs_one_call(world, bridge):
    async with bridge() as client:
        (world.bin / "claude").unlink()
        missing = await client.refusal("claude_code", prompt="hi")
        wrap_claude(world, 'exec {} --from-the-future "$@"')
        old = await client.refusal("claude_code", prompt="hi")
        wrap_claude(world, "exit 0")
        silent = await client.refusal("claude", prompt="hi", cwd=world.project, sandbox="read-only")
        for error, remedy in ((missing, "npm install"), (old, "claude update"), (silent, "doctor")):
            assert error["code"] == "claude_cli_unavailable"
            assert remedy in error["message"] and "threadId" not in error
        program = world.script("claude", "#!/no/such/node\n")
        assert "interpreter" in (await client.refusal("claude_code", prompt="hi"))["message"]
        program.chmod(0o644)
        assert "chmod" in (await client.refusal("claude_code", prompt="hi"))["message"]
        world.link("claude", installed(CLAUDE))
        assert (await client.call("claude_code", prompt="hi")).text == "ok"


@pytest.mark.parametrize(("key", "requests"), [("", 0), ("wrong", 3)])
async def test_a_bad_login_says_what_codex_must_forward(world, bridge, key, requests):
    world.anthropic.script = [{"status": 401}]
    async with bridge(env={"ANTHROPIC_API_KEY": key}) as client:
        error = await client.refusal("claude_code", prompt="hi")
    assert error["code"] == "claude_auth_failed"
    assert 'env_vars = ["ANTHROPIC_API_KEY"]' in error["message"]
    assert "daemon restart" in error["message"]
    assert requests <= len(world.anthropic.requests) <= 2 * requests  # The CLI would send eleven.


async def test_spent_credits_switch_the_model_once(world, bridge):
    api = world.anthropic
    subscription = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}

    def script(*steps):
        api.play(*steps)
        return lambda: ["fable" in request.model for request in api.requests]

    async with bridge("--claude-model", "fable", env=subscription) as client:
        on_fable = script(NO_CREDITS, EMPTY, EMPTY, DONE)  # The CLI itself asks twice.
        result = await client.call("claude_code", prompt="hi")
        assert (result.text, on_fable()) == ("done", [True, False, False, False])
        assert "needs usage credits" in result.texts[1]

        script(NO_CREDITS)
        error = await client.refusal("claude_code", prompt="hi")
        assert (error["code"], on_fable()) == ("claude_credits_exhausted", [True, False])

        thread = {"prompt": "hi", "cwd": world.project, "sandbox": "workspace-write"}
        for tool, arguments in (("claude_code", {"prompt": "hi"}), ("claude", thread)):
            script(bash("ls"), NO_CREDITS, DONE)
            error = await client.refusal(tool, **arguments)
            assert (error["code"], on_fable()) == ("claude_credits_exhausted", [True, True])

        script(NO_CREDITS, DONE)
        result = await client.call("claude", **thread)
        assert (result.text, on_fable()) == ("done", [True, False])
        assert result["model"] == api.requests[-1].model

        script(bash("ls"), NO_CREDITS, DONE)
        job = await client.call("claude-start", prompt="hi", cwd=world.project)
        (review,) = (await client.call("claude-wait", jobIds=[job["jobId"]]))["jobs"]
        assert (review["text"], on_fable()) == ("done", [True, True, False])
        assert "Go on with the task" in api.requests[-1].user_texts[-1]


async def test_an_empty_answer_is_retried_once_and_only_if_no_tool_ran(world, bridge):
    async with bridge() as client:
        world.anthropic.play(EMPTY)
        assert (await client.refusal("claude_code", prompt="hi"))["code"] == "claude_empty_answer"
        assert len(world.anthropic.requests) == 4
        prompt = directive(bash("echo once >> log"), EMPTY)
        assert (await client.refusal("claude_code", prompt=prompt))["code"] == "claude_empty_answer"
        assert (world.project / "log").read_text() == "once\n"


async def test_api_failures_keep_their_reason_and_fallbacks_are_told(world, bridge):
    async with bridge("--claude-model", "fable") as client:
        error = await client.refusal(
            "claude_code", prompt=directive({"status": 403, "message": "why"})
        )
        assert error["code"] == "claude_turn_failed" and "why" in error["message"]
        prompt = directive(*[{"status": 404, "model": "fable"}] * 4, DONE)
        result = await client.call("claude_code", prompt=prompt)
        assert result.text == "done" and "claude-opus-5" in result.texts[1]

        limit = {"status": 429, "headers": {"retry-after": "1"}}
        error = await client.refusal("claude_code", prompt=directive(limit), timeout_ms=4000)
        assert error["code"] == "claude_hard_timeout" and "429" in error["message"]


async def test_a_cut_answer_comes_whole_and_a_server_left_running_is_named(world, bridge):
    parts = [{"text": text, "stop": "max_tokens"} for text in ("One, t", "wo, ")]
    steps = bash("nohup sleep 600 >/dev/null 2>&1 &") | {"text": "First."}, *parts, DONE
    async with bridge() as client:
        result = await client.call("claude_code", prompt=directive(*steps))
    assert result.text == "One, two, done" and "stopped: sleep" in result.texts[1]


async def test_a_cli_or_its_child_that_never_exits_still_yields_the_answer(world, bridge):
    async with bridge() as client:
        for template in ('{} "$@"; exec sleep 600', 'setsid sleep 600 &\nexec {} "$@"'):
            wrap_claude(world, template)
            assert (await client.call("claude_code", prompt="hi")).text == "ok"
            await until(lambda: not world.processes("sleep 600"), patience=5)


async def test_a_hung_version_probe_or_an_endless_line_holds_nothing_up(world, bridge):
    wrap_claude(world, '[ "$1" = --version ] && exec sleep 600; exec {} "$@"')
    async with bridge() as client:
        assert (await client.call("claude_code", prompt="hi")).text == "ok"
        wrap_claude(world, "head -c 68000000 /dev/zero; echo; exec sleep 600")
        assert (await client.refusal("claude_code", prompt="hi"))["code"] == "result_too_large"
    assert not world.survivors()


async def test_a_timeout_or_a_cancel_stops_only_its_own_call(world, bridge):
    async with bridge() as client:
        other = await client.begin_call("claude_code", prompt=directive(bash("sleep 600"), DONE))
        await until(lambda: world.processes("sleep 600"))
        error = await client.refusal(
            "claude_code", prompt=directive({"hang": True}), timeout_ms=500
        )
        assert error["code"] == "claude_hard_timeout"
        assert world.processes("sleep 600")
        await client.cancel(other)
        await until(lambda: not world.processes("sleep 600") + world.processes("stream-json"))
        await client.begin_call("claude_code", prompt=directive(bash("sleep 600"), DONE))
        await until(lambda: world.processes("sleep 600"))
    assert not world.survivors()
    assert other not in [frame.get("id") for frame in client.frames]
