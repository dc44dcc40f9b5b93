"""Each way that Codex, its keeper or the bridge can fail in mid-turn, one at a time."""

import json
import signal
import time

import psutil
import pytest

from tests.support import faulty_codex
from tests.support.codex import FULL_ACCESS, ask, commands, finish, native_servers, prompts, running
from tests.support.world import kill_all, until

ESCAPING = "@shell (setsid sleep 301 &); sleep 300"


@pytest.mark.parametrize("victim", ["server", "keeper"])
async def test_a_killed_child_fails_every_open_call_and_nothing_is_replayed(
    world, each_codex, victim
):
    async with world.bridge(*FULL_ACCESS) as bridge:
        call = await bridge.begin_call("codex", **ask(world, ESCAPING, "danger-full-access"))
        await running(world, "sleep 300")
        job = await bridge.call("codex-start", **ask(world, "@shell sleep 302"))
        await running(world, "sleep 302")
        servers = native_servers(world)
        kill_all(servers if victim == "server" else psutil.Process(bridge.process.pid).children())
        for error in ((await bridge.finish_call(call)).data, await finish(bridge, job)):
            assert error["code"] == "codex_outcome_unknown"
            reply = await bridge.call("codex-reply", threadId=error["threadId"], prompt="Next")
            assert reply.text == "OK"
        assert world.processes("sleep 30") == []
    assert prompts(world) == [ESCAPING, "@shell sleep 302", "Next", "Next"]


async def test_a_killed_bridge_leaves_nothing_and_the_thread_takes_its_next_reply(
    world, each_codex
):
    async with world.bridge(*FULL_ACCESS) as heir, world.bridge(*FULL_ACCESS) as doomed:
        await heir.call("codex-jobs")
        job = await doomed.call("codex-start", **ask(world, ESCAPING, "danger-full-access"))
        await running(world, "sleep 300")
        family = psutil.Process(doomed.process.pid).children(recursive=True)
        doomed.process.kill()
        await doomed.process.wait()
        assert (
            await heir.call("codex-reply", threadId=job["threadId"], prompt="Next")
        ).text == "OK"
        assert not set(family) & set(world.processes())
    assert prompts(world).count("Next") == 1


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_signals_stop_the_work_and_record_it(world, signum):
    async with world.bridge(*FULL_ACCESS) as bridge:
        job = await bridge.call("codex-start", **ask(world, ESCAPING, "danger-full-access"))
        await running(world, "sleep 300")
        bridge.process.send_signal(signum)
        await until(lambda: signum.name in bridge.stderr)
        bridge.process.send_signal(signal.SIGTERM)  # as Claude Code does
        assert await bridge.process.wait() == 128 + signum
        assert world.processes() == []
    async with world.bridge(*FULL_ACCESS) as bridge:
        assert (await finish(bridge, job))["state"] == "canceled"


async def test_a_frozen_server_delays_neither_the_call_nor_the_shutdown(world):
    async with world.bridge(
        *FULL_ACCESS, "--codex_cancel_grace", 1, "--codex_idle_timeout", 3
    ) as bridge:
        call = await bridge.begin_call("codex", **ask(world, ESCAPING, "danger-full-access"))
        await running(world, "sleep 300")
        native_servers(world)[0].suspend()
        assert (await bridge.finish_call(call))["code"] == "codex_idle_timeout"
        await until(lambda: not world.processes("sleep 30"), patience=5)
    async with world.bridge(*FULL_ACCESS) as bridge:
        await bridge.call("codex-start", **ask(world, "@hang"))
        native_servers(world)[0].suspend()
        began = time.monotonic()
    assert time.monotonic() - began < 20  # not the 30 s of grace that a cancel has


async def test_an_ignored_cancel_ends_the_job_but_keeps_the_thread_and_spares_others(world):
    faulty_codex.install(world, {"on": "turn/interrupt", "drop": True})
    async with world.bridge("--codex_cancel_grace", 1) as bridge:
        gated = "@shell until [ -e gate ]; do sleep 0.1; done\n@final Spared"
        other = await bridge.call("codex-start", **ask(world, gated))
        deaf = await bridge.call("codex-start", **ask(world, "@shell sleep 300"))
        await running(world, "sleep 300")
        await bridge.call("codex-cancel", jobId=deaf["jobId"])
        assert (await finish(bridge, deaf))["state"] == "canceled"
        thread = {"threadId": deaf["threadId"]}
        peek = await bridge.call("codex-peek", **thread)
        assert (peek["canceling"], peek["abandonedTurnsProcessWide"]) == (1, 1)
        error = await bridge.refusal("codex-reply", prompt="Hi", **thread)
        assert error["code"] == "codex_thread_busy"
        (world.project / "gate").touch()
        assert (await finish(bridge, other))["text"] == "Spared"
        while (await bridge.call("codex-peek"))["count"]:
            pass
        assert not commands(world, "sleep 300")
        await bridge.call("codex-reply", prompt="Hi", **thread)


async def test_a_cancel_does_not_wait_a_minute_for_an_unanswered_start(world):
    faulty_codex.install(world, {"on": '"thread/start"', "drop": True})
    async with world.bridge("--codex_cancel_grace", 1, "--timeout", 3) as bridge:
        error = await bridge.refusal("codex-start", **ask(world, detach=True))
        assert error["code"] == "codex_hard_timeout"
        await until(lambda: not world.processes("commands.owner"), patience=20)


async def test_a_cancelled_steer_leaves_the_turn_interruptible(world):
    faulty_codex.install(world, {"on": "turn/steer", "drop": True})
    async with world.bridge() as bridge:
        job = await bridge.call("codex-start", **ask(world, "@shell sleep 300"))
        await running(world, "sleep 300")
        await bridge.cancel(
            await bridge.begin_call("codex-steer", threadId=job["threadId"], prompt="x")
        )
        await bridge.call("codex-cancel", jobId=job["jobId"])
        assert (await finish(bridge, job))["state"] == "canceled"
        await until(lambda: not commands(world, "sleep 300"), patience=5)


async def test_a_goal_that_cannot_be_paused_is_interrupted_all_the_same(world):
    faulty_codex.install(world)
    async with world.bridge() as bridge:
        await bridge.call("codex-start", **ask(world, "@hang"))  # keeps the server alive
        job = await bridge.call("codex-start", **ask(world, "@shell sleep 300", goal="Go on"))
        await running(world, "sleep 300")
        faulty_codex.install(world, {"on": '"thread/goal/set"', "into": '"no/such/method"'})
        await bridge.call("codex-cancel", jobId=job["jobId"])
        await until(lambda: not commands(world, "sleep 300"))
        entry = await finish(bridge, job)
    assert (entry["state"], entry.get("warnings")) == ("canceled", None)


def request(method, **params):
    frame = {"id": "injected", "method": method, "params": {"threadId": "THREAD", **params}}
    return {"on": '"turn/started"', "before": json.dumps(frame) + "\n"}


async def test_each_misbehaviour_costs_one_call(world):
    secret = {"id": "q", "header": "h", "question": "Password?", "isSecret": True}
    answer = '"item/completed","params":{"item":{"type":"agentMessage"'
    faults = [
        (
            "@hang",
            request("item/tool/requestUserInput", questions=[secret]),
            "codex_secret_input_unsupported",
        ),
        ("@hang", request("item/permissions/requestApproval"), "codex_permissions_unsupported"),
        ("@hang", request("item/fileChange/requestApproval"), "codex_unexpected_approval"),
        ("@hang", request("item/tool/requestUserInput"), "codex_protocol_error"),
        ("Fine", request("some/future/request"), None),
        ("Ends before it is accepted", {"on": '"result":{"turn"', "delay": 1}, None),
        ("Fine", {"on": '"turn/started"', "before": "a stray line\n\n"}, None),
        ("@wait 0.1\n@final Big", {"on": answer, "pad": 65 << 20}, "result_too_large"),
        ("@final Big", {"on": answer, "pad": 11 << 20}, "result_too_large"),
        ("@hang", {"on": '"turn/started"', "before": '{"method":"half'}, "codex_outcome_unknown"),
        ("@hang", {"on": '"turn/started"', "before": "a\nb\nc\n"}, "codex_outcome_unknown"),
        ("Unanswered\n@hang", {"on": '"result":{"turn"', "drop": True}, "codex_outcome_unknown"),
    ]
    faulty_codex.install(world)
    env = {"MCP_AGENTS_CODEX_APP_MUTATION_TIMEOUT_MS": "5000"}
    async with world.bridge(env=env) as bridge:
        for script, rule, code in faults:
            faulty_codex.install(world, rule)
            result = await bridge.attempt("codex", **ask(world, script))
            assert result.data.get("code") == code, (rule, result)
            faulty_codex.install(world)
            await bridge.call("codex-reply", threadId=result["threadId"], prompt="Next")
    assert prompts(world).count("Unanswered\n@hang") == 1
    assert "Password" not in bridge.stderr


async def test_histories_and_diffs_are_never_sent_whole(world):
    fatal = {"before": '{"broken'}
    faulty_codex.install(world, fatal | {"on": '"turns":[{'}, fatal | {"on": '"method":"turn/diff'})
    async with world.bridge() as bridge:
        first = await bridge.call("codex", **ask(world, "@patch f hi", "workspace-write"))
        await bridge.call("codex-reply", threadId=first["threadId"], prompt="More")
        assert (await bridge.call("codex", **ask(world, forkFrom=first["threadId"]))).text == "OK"


async def test_a_server_that_never_starts_is_given_up_on(world):
    faulty_codex.install(world, {"on": '"initialize"', "drop": True})
    async with world.bridge(env={"MCP_AGENTS_CODEX_APP_INIT_TIMEOUT_MS": "300"}) as bridge:
        error = await bridge.refusal("codex", **ask(world))
        assert error["code"] == "codex_app_server_unavailable"
        assert "APP_INIT_TIMEOUT_MS" in error["message"]
        assert world.processes("app-server") == []
