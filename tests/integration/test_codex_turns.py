"""Blocking turns on real Codex: answers, policy, deadlines and cancellation."""

import json
import stat

import pytest
import trio

from tests.support.client import RpcError
from tests.support.codex import FULL_ACCESS, ask, commands, finish, prompts, running, use_openai
from tests.support.world import until

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


async def test_a_turn_answers_in_both_forms_with_what_really_ran(world, era):
    script = "@say Looking.\n@shell mkdir d; echo a > d/f\n@patch patched hi\n@final Done."
    async with world.bridge(era=era) as bridge:
        assert (await bridge.call("ping")).text == "pong"
        assert world.processes("app-server") == []
        result = await bridge.call("codex", **ask(world, script, "workspace-write"))
    assert result.text == result["content"] == "Done."
    assert result["threadId"] in result.texts[1]
    assert (result["model"], result["sandbox"]) == (
        world.openai.requests[0].model,
        "workspace-write",
    )
    assert result["usage"]["totalTokens"] == 3 * 110
    assert [step["progress"] for step in bridge.progress] == list(
        range(1, len(bridge.progress) + 1)
    )
    assert bridge.progress[0]["message"].startswith("Codex: ")
    modes = [
        stat.S_IMODE((world.project / name).stat().st_mode) for name in ("d", "d/f", "patched")
    ]
    assert modes == [0o755, 0o644, 0o644]
    assert stat.S_IMODE(world.state.stat().st_mode) == 0o700


async def test_threads_keep_history_and_policy_in_the_next_bridge(world, each_codex):
    trust = f'[projects."{world.project}"]\ntrust_level = "trusted"'
    world.configure_codex('sandbox_mode = "workspace-write"', trust)
    chosen = {"model": "gpt-5.6-terra", "model_reasoning_effort": "max"}
    async with world.bridge() as first:
        reader = await first.call("codex", **ask(world, "The word is kumquat.", **chosen))
        writer = await first.call("codex", **ask(world, sandbox="workspace-write"))
    async with world.bridge() as second:
        script = "@shell touch {} ../outside\n@final {{output}}"
        reply = await second.call(
            "codex-reply", threadId=reader["threadId"], prompt=script.format("by-reader")
        )
        request = world.openai.requests[-1]
        await second.call(
            "codex-reply", threadId=writer["threadId"], prompt=script.format("by-writer")
        )
    assert "kumquat" in json.dumps(request.body)
    assert (request.model, request.effort, reply["sandbox"]) == (
        "gpt-5.6-terra",
        "max",
        "read-only",
    )
    assert reply["usage"]["totalTokens"] == 2 * 110
    assert [path.name for path in world.project.glob("by-*")] == ["by-writer"]
    assert not (world.root / "outside").exists()


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_a_cancelled_turn_never_finishes_its_command(world, each_codex, sandbox):
    async with world.bridge(*FULL_ACCESS) as bridge:
        call = await bridge.begin_call("codex", **ask(world, "@shell sleep 3; touch late", sandbox))
        await running(world, "sleep 3")
        (row,) = (await bridge.call("codex-peek", requestId=f"number:{call}"))["turns"]
        await bridge.cancel(call)
        await until(lambda: not world.processes("touch late"))
        while (await bridge.call("codex-peek"))["count"]:
            await trio.sleep(0.02)
        assert (
            await bridge.call("codex-reply", threadId=row["threadId"], prompt="Hi")
        ).text == "OK"
    assert {path.name for path in world.project.iterdir()} == {".git", "README.md"}
    assert call not in [frame.get("id") for frame in bridge.frames]


async def test_a_cancel_at_any_point_of_the_set_up_leaves_the_thread_free(world):
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **ask(world)))["threadId"]
        for delay in (0, 0.01, 0.05, 0.1, 0.15, 0.2, 0.3):
            call = await bridge.begin_call("codex-reply", threadId=thread, prompt="@hang")
            await trio.sleep(delay)
            await bridge.cancel(call)
            while (await bridge.call("codex-peek"))["count"]:
                await trio.sleep(0.02)
        assert (
            await bridge.call("codex-reply", threadId=thread, prompt="@final free")
        ).text == "free"
    assert "generation 2" not in bridge.stderr


async def test_background_commands_end_with_their_turn(world, each_codex):
    async with world.bridge(*FULL_ACCESS) as bridge:
        result = await bridge.call("codex", **ask(world, "@spawn sleep 300", "danger-full-access"))
        assert "a server does not outlive its turn" in result["warnings"][0]
        await until(lambda: not commands(world, "sleep 300"), patience=5)


async def test_a_turns_daemons_end_with_it_and_no_other_turns_do(world):
    def leaving(daemon, then):
        return ask(world, f"@shell (setsid {daemon} &); {then}", "danger-full-access")

    async with world.bridge(*FULL_ACCESS) as bridge:
        await bridge.call("codex-start", **leaving("sleep 301", "sleep 300"))
        canceled = await bridge.call("codex-start", **leaving("sleep 302", "sleep 300"))
        gate = "until [ -e gate ]; do sleep 0.1; done"
        completed = await bridge.call("codex-start", **leaving("sleep 303", gate))
        for number in (301, 302, 303):
            await running(world, f"sleep {number}")
        await bridge.call("codex-cancel", jobId=canceled["jobId"])
        (world.project / "gate").touch()
        await bridge.call("codex-wait", jobIds=[canceled["jobId"], completed["jobId"]])
        assert [len(commands(world, f"sleep {number}")) for number in (301, 302, 303)] == [1, 0, 0]


async def test_only_a_silent_turn_is_idle_and_it_takes_no_other_along(world):
    scripts = {
        "output": "@shell for i in $(seq 20); do echo $i; sleep 0.25; done",
        "answer": "@deltas 20 0.25",
        "reasoning": "@think 20 0.25",
        "quiet command": "@shell sleep 5",
        "silent": "@say So far.\n@spawn sleep 300\n@hang",
    }
    async with world.bridge("--codex_idle_timeout", 3) as bridge:
        calls = {k: await bridge.begin_call("codex", **ask(world, v)) for k, v in scripts.items()}
        results = {name: await bridge.finish_call(call) for name, call in calls.items()}
    assert [name for name, result in results.items() if result.is_error] == ["silent"]
    assert results["silent"]["code"] == "codex_idle_timeout"
    assert results["silent"]["partial"] == "So far."
    assert results["silent"]["threadId"]


async def test_an_unreachable_model_is_idle_however_often_codex_retries(world):
    config = world.codex_home / "config.toml"
    config.write_text(
        config.read_text().replace("stream_max_retries = 0", "stream_max_retries = 99")
    )
    world.openai.__exit__()
    async with world.bridge("--codex_idle_timeout", 2) as bridge:
        error = await bridge.refusal("codex", **ask(world))
    assert error["code"] == "codex_idle_timeout"
    assert "onnection" in error["message"]


async def test_activity_does_not_move_the_hard_deadline(world):
    async with world.bridge("--timeout", 3) as bridge:
        error = await bridge.refusal("codex", **ask(world, "@deltas 600 0.1"))
    assert error["code"] == "codex_hard_timeout"


async def test_failures_of_the_model_are_typed_and_leave_the_thread_usable(world):
    world.openai.extra_headers = {
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": "1900000000",
    }
    async with world.bridge() as bridge:
        error = await bridge.refusal("codex", **ask(world, "@http 429 usage_limit_reached"))
        assert (error["code"], error["resetsAt"]) == ("codex_turn_failed", "2030-03-17T17:46:40Z")
        thread = {"threadId": error["threadId"]}
        error = await bridge.refusal("codex-reply", prompt="@http 400 unauthorized", **thread)
        assert error["code"] == "codex_turn_failed"
        reply = await bridge.call("codex-reply", prompt="Again", **thread)
    assert reply["warnings"] == [
        "100% of the Codex quota is spent; it resets at 2030-03-17T17:46:40Z"
    ]


async def test_bad_arguments_cost_one_call_and_reach_no_model(world):
    async def faults(tool="codex", **arguments):
        with pytest.raises(RpcError) as caught:
            await bridge.attempt(tool, **arguments)
        assert caught.value.code == -32602
        assert "SECRET" not in f"{caught.value} {caught.value.data}"
        return {each["argument"]: each["problem"] for each in caught.value.data["issues"]}

    use_openai(world)
    async with world.bridge(env={"OPENAI_API_KEY": "dummy"}) as bridge:
        assert list((await faults(sandbox="SECRET", config={}, cwd="SECRET")).items()) == [
            ("prompt", "is required"),
            ("config", "is not supported"),
            ("cwd", "must be an absolute path"),
            ("sandbox", "must be one of read-only, workspace-write, danger-full-access"),
        ]
        assert "1048576" in (await faults(**ask(world, "x" * 1_048_577)))["prompt"]
        assert await faults(**ask(world, model_reasoning_effort="SECRET"))
        assert await faults(**ask(world, images=[world.project / "none.png"]))
        assert await faults(**ask(world, outputSchema={"type": "SECRET"}))
        assert await faults(**ask(world, outputSchema={"$schema": 5}))
        assert await faults("codex-goal-set", threadId="t")
        assert await faults("codex-peek", threadId=7)
        assert await faults("codex-review", threadId="t", target={"type": "commit", "x": "SECRET"})
        for cwd in ("/no/such/place", "/nul\0", "/" + "long" * 5000, world.project / "README.md"):
            assert (await bridge.refusal("codex", **ask(world, cwd=cwd)))["code"] == "cwd_not_found"
        error = await bridge.refusal("codex-reply", threadId="../nonsense", prompt="Hi")
        assert error["code"] == "codex_app_server_error"
        assert "codex-thread-list" in error["message"]
        assert (await bridge.refusal("nonsense"))["code"] == "unknown_tool"
        assert prompts(world) == []
        assert (await bridge.call("codex", **ask(world))).text == "OK"


async def test_images_and_output_schemas(world):
    (world.project / "dot.png").write_bytes(PNG)
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    extras = {"images": [world.project / "dot.png"], "outputSchema": schema}
    async with world.bridge() as bridge:
        result = await bridge.call("codex", **ask(world, '@final {"n": 3}', **extras))
        assert result["output"] == {"n": 3}
        assert "data:image/png" in json.dumps(world.openai.requests[0].body)
        again = {"threadId": result["threadId"], "outputSchema": schema}
        error = await bridge.refusal("codex-reply", prompt='@final {"n": "3"}', **again)
        assert (error["code"], error["partial"]) == ("output_schema_mismatch", '{"n": "3"}')

        error = await bridge.refusal("codex-reply", prompt="@repeat 9000 0123456789", **again)
        text = error["partial"]
        assert error["more"].endswith(f"offset {len(text)}")
        while len(text) < 90_000:
            text += (await bridge.call("codex-result", jobId=error["jobId"], offset=len(text))).text
        assert text == "0123456789" * 9000


async def test_a_marker_reaches_no_progress_status_sidecar_or_log(world):
    marker = "zq7marker"
    script = (
        f"Mind {marker}.\n@patch {marker}.txt {marker}\n@patch ../{marker} outside\n"
        f"@call no_such_{marker}\n@shell echo {marker}; cat /{marker}; sleep 1.5\n@final {marker}"
    )
    env = {"MCP_AGENTS_CODEX_PROGRESS_INTERVAL_MS": "0"}
    seen = []
    async with world.bridge("--codex_status_interval", 0, env=env) as bridge:
        blocking = await bridge.begin_call("codex", **ask(world, script, "workspace-write"))
        status = job = await bridge.call("codex-start", **ask(world, script, "workspace-write"))
        while status["state"] == "running":
            status = await bridge.call("codex-status", jobId=job["jobId"], cursor=status["cursor"])
            seen += [status.raw, (await bridge.call("codex-peek")).raw]
            seen += [path.read_text() for path in world.state.glob("codex/*/*/v1/bridges/*/*.json")]
        assert (
            (await bridge.finish_call(blocking)).text
            == (await finish(bridge, job))["text"]
            == marker
        )
    assert '"state":"active"' in str(seen)
    assert "running command" in str(bridge.progress)
    assert "[codex app-server] ERROR" in bridge.stderr
    assert marker not in f"{seen} {bridge.progress} {bridge.stderr}"
    assert list(world.state.glob("codex/*/*/v1/bridges/*")) == []
