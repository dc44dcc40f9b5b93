"""Background jobs on real Codex, within one bridge and across several."""

import json

import pytest

from tests.support.codex import ask, commands, finish, prompts, running
from tests.support.world import until

GATED = "@shell until [ -e gate ]; do sleep 0.1; done"


def wire_size(result):
    return len(json.dumps(result.raw, ensure_ascii=False, separators=(",", ":")).encode())


async def test_a_job_from_start_to_result(world, each_codex):
    script = f"@say {'Looking closely. ' * 30}\n{GATED}\n@final Unsteered"
    async with world.bridge("--codex_status_interval", 0) as bridge:
        job = await bridge.call("codex-start", **ask(world, script))
        on = {"jobId": job["jobId"]}
        assert (job["state"], job["cursor"]) == ("running", 0)
        assert job["next"] == {"tool": "codex-wait", "arguments": {"jobIds": [job["jobId"]]}}
        await running(world, "sleep 0.1")
        status = job
        while "command" not in status["message"]:
            status = await bridge.call("codex-status", cursor=status["cursor"], **on)
        assert (status["message"], status["commentaryEndOffset"]) == (
            "Codex: running command 1",
            512,
        )
        assert (await bridge.call("codex-result", **on))["resultAvailable"] is False
        commentary = await bridge.call("codex-commentary", offset=17, **on)
        assert commentary.text == "Looking closely. " * 29 + "\n\n"
        for tool, arguments, code in [
            ("codex-status", on | {"cursor": 99}, "status_cursor_ahead"),
            ("codex-commentary", on | {"offset": 999}, "commentary_offset_out_of_range"),
            ("codex-cancel", {"jobId": "nonsense"}, "job_not_found"),
            ("codex-steer", {"threadId": "nonsense", "prompt": "Hi"}, "codex_turn_not_active"),
        ]:
            assert (await bridge.refusal(tool, **arguments))["code"] == code
        peek = await bridge.call("codex-peek", cwd=f"{world.project}/")
        assert [row["jobId"] for row in peek["turns"]] == [job["jobId"]]
        assert "does not prove" in (await bridge.call("codex-peek", cwd="/elsewhere")).text

        steered = await bridge.call(
            "codex-steer", threadId=job["threadId"], prompt="@final Steered"
        )
        assert steered["accepted"]
        (world.project / "gate").touch()
        await finish(bridge, job)
        result = await bridge.call("codex-result", **on)
        assert (result.text, result["done"], result["threadId"]) == (
            "Steered",
            True,
            job["threadId"],
        )
        assert (await bridge.call("codex-cancel", **on))["state"] == "completed"
        error = await bridge.refusal("codex-result", offset=8, **on)
        assert error["code"] == "result_offset_out_of_range"

        reply = await bridge.call("codex-reply-start", threadId=job["threadId"], prompt="@http 400")
        assert (await finish(bridge, reply))["code"] == "codex_turn_failed"
        error = await bridge.refusal("codex-result", jobId=reply["jobId"])
        assert (error["state"], error["threadId"]) == ("failed", job["threadId"])
        error = await bridge.refusal("codex-reply-start", threadId="nonsense", prompt="Hi")
        assert "codex-thread-list" in error["message"]


async def test_three_jobs_take_four_calls_and_outlive_their_bridge(world):
    async with world.bridge() as bridge:
        ids = [
            (await bridge.call("codex-start", **ask(world, f"@final {n}")))["jobId"] for n in "abc"
        ]
        collected = await bridge.call("codex-wait", jobIds=ids)
        assert [(each["text"], each["done"]) for each in collected["jobs"]] == [
            (n, True) for n in "abc"
        ]
        stuck = await bridge.call("codex-start", **ask(world, "@hang"))
        first = await bridge.call("codex-wait", jobIds=[stuck["jobId"], ids[0]], mode="any")
        assert [each["state"] for each in first["jobs"]] == ["running", "completed"]
        wait = await bridge.begin_call("codex-wait", jobIds=[stuck["jobId"]])
        await until(lambda: wait in [each["progressToken"] for each in bridge.progress])
        await bridge.cancel(wait)
        status = await bridge.call("codex-status", jobId=stuck["jobId"], cursor=0, wait_ms=200)
        assert status["state"] == "running"
    async with world.bridge() as bridge:
        rows = (await bridge.call("codex-jobs"))["jobs"]
        assert [row["jobId"] for row in rows] == [stuck["jobId"], *reversed(ids)]
        assert [row["state"] for row in rows] == ["canceled", *["completed"] * 3]
        assert (await bridge.call("codex-result", jobId=ids[1])).text == "b"
        assert world.processes("app-server") == []


@pytest.mark.parametrize(
    "answers",
    [[("0123456789abcdef", 9 << 16)], [("汉字", 40_000), ("🦊👩‍👩‍👧", 9000), ('"\\', 40_000)]],
    ids=["9 MiB", "wide characters"],
)
async def test_answers_page_back_exactly(world, answers):
    async with world.bridge() as bridge:
        for unit, count in answers:
            job = await bridge.call("codex-start", **ask(world, f"@repeat {count} {unit}"))
            page = await finish(bridge, job)
            pages = [page["text"]]
            while not page["done"]:
                page = await bridge.call(
                    "codex-result", jobId=job["jobId"], offset=page["nextOffset"]
                )
                assert page.text == page["text"]
                assert wire_size(page) <= 36_000
                pages.append(page.text)
            assert "".join(pages) == unit * count


async def test_a_blocking_answer_too_long_for_a_frame_is_paged(world):
    async with world.bridge() as bridge:
        page = await bridge.call("codex", **ask(world, f"@repeat {6 << 20} x"))
        last = await bridge.call("codex-result", jobId=page["jobId"], offset=(6 << 20) - 3)
    assert (page["done"], last["done"], last.text) == (False, True, "xxx")


async def test_a_detached_job_outlives_a_killed_bridge_and_an_attached_one_does_not(world):
    async with world.bridge() as doomed:
        detached = await doomed.call(
            "codex-start", **ask(world, f"{GATED}\n@final Kept", detach=True)
        )
        attached = await doomed.call("codex-start", **ask(world, "@shell sleep 300"))
        await running(world, "sleep 300")
        doomed.process.kill()
    await until(lambda: not commands(world, "sleep 300"), patience=5)
    (world.project / "gate").touch()
    await until(lambda: not world.processes())
    async with world.bridge() as bridge:
        stopped, kept = (await bridge.call("codex-jobs"))["jobs"]
        assert (stopped["state"], stopped["code"]) == ("failed", "codex_outcome_unknown")
        assert stopped["threadId"] == attached["threadId"]
        assert (kept["state"], kept["detached"]) == ("completed", True)
        assert (await bridge.call("codex-result", jobId=detached["jobId"])).text == "Kept"


async def test_a_second_bridge_steers_answers_and_cancels_detached_jobs(world):
    async with world.bridge("--approval_policy", "on-request") as first:
        steered, canceled, asking = [
            await first.call("codex-start", **ask(world, script, "workspace-write", detach=True))
            for script in (GATED, "@say Hello.\n@shell sleep 300", "@escalate touch ../approved")
        ]
        error = await first.refusal("codex-reply-start", threadId="x", prompt="", detach=True)
        assert error["code"] == "codex_app_server_error"
    await running(world, "sleep 300")
    await running(world, "sleep 0.1")
    async with world.bridge("--max-sandbox", "read-only") as limited:
        error = await limited.refusal("codex-steer", threadId=steered["threadId"], prompt="Write")
        assert error["code"] == "sandbox_not_allowed"
    async with world.bridge() as second:
        await second.call("codex-steer", threadId=steered["threadId"], prompt="@final Steered")
        (world.project / "gate").touch()
        assert (await finish(second, steered))["text"] == "Steered"

        on = {"jobId": canceled["jobId"]}
        assert (await second.call("codex-status", cursor=0, wait_ms=0, **on))["state"] == "running"
        assert (await second.call("codex-commentary", **on)).text == "Hello.\n\n"
        await second.call("codex-cancel", **on)
        assert (await finish(second, canceled))["state"] == "canceled"

        assert (await finish(second, asking))["needsAnswer"]
        (interaction,) = (await second.call("codex-interactions"))["interactions"]
        wanted = interaction["interactionId"]
        await second.call("codex-interaction-resolve", interactionId=wanted, decision="accept")
        assert (await finish(second, asking))["state"] == "completed"
        await until(lambda: not world.processes("commands.owner"), patience=5)
    assert (world.root / "approved").exists()
    assert "Write" not in prompts(world)
    assert list((world.state / "run").iterdir()) == []
