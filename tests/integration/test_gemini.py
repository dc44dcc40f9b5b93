"""The `gemini` provider, on a stand-in for `agy`."""

import json
from pathlib import Path

import pytest

from tests.support import fake_agy
from tests.support.world import until


@pytest.fixture
def bridge(world):
    fake_agy.install(world)
    return lambda *flags: world.bridge("--provider", "gemini", *flags)


async def test_each_call_runs_sandboxed_in_a_directory_that_is_thrown_away(world, bridge):
    async with bridge("--model", "flash") as client:
        assert (await client.call("ping")).text == "pong"
        places = set()
        for prompt in ('/clear "it\'s" $(é)\n', "--help", "x" * 131_070):
            run = json.loads((await client.call("gemini", prompt=prompt, model="ignored")).text)
            assert run["given"].pop("-p").lstrip(" ") == prompt
            assert 280_000 < int(run["given"].pop("--print-timeout").removesuffix("ms")) <= 295_000
            assert run["given"] == {
                "--sandbox": True,
                "--disable-slash-commands": True,
                "--output-format": "json",
                "--model": "flash",
            }
            assert run["stdin"] == ""
            places.add(Path(run["cwd"]))
        assert len(places) == 3
        assert all(p.name.startswith("mcp-agents-gemini-") and not p.exists() for p in places)
        assert world.git("status", "--porcelain") == ""
        for prompt in ("é" * 70_000, "a\0b", " "):
            assert (await client.refusal("gemini", prompt=prompt))["code"] == "invalid_arguments"


async def test_a_run_that_did_not_finish_is_an_error_that_keeps_its_text(bridge):
    async with bridge() as client:
        for prompt, code, partial in [
            ("nothing", "gemini_empty_answer", None),
            ("timeout-notice", "gemini_hard_timeout", "Half of"),
            ("timeout-reason", "gemini_hard_timeout", "Half of"),
            ("interrupted", "gemini_turn_failed", "Half of"),
            ("notices", "gemini_turn_failed", "Half of"),
            ("failure", "gemini_turn_failed", "Half of"),
        ]:
            error = await client.refusal("gemini", prompt=prompt)
            assert (error["code"], error.get("partial")) == (code, partial)
        assert "model overloaded" in error["message"]
        assert "quota reached" in (await client.refusal("gemini", prompt="quota"))["message"]
        denied = await client.refusal("gemini", prompt="denied")
        assert denied["code"] == "gemini_empty_answer"
        assert denied["warnings"] == ["denied: write_file"]
        assert (await client.refusal("gemini", prompt="flood"))["code"] == "result_too_large"
        slow = await client.refusal("gemini", prompt="slow", timeout_ms=400)
        assert slow["code"] == "gemini_hard_timeout"


async def test_nothing_of_a_run_is_left(world, bridge):
    async with bridge() as client:
        for prompt in ("leftover", "linger"):
            assert (await client.call("gemini", prompt=prompt)).text == "Whole"
            assert not world.processes("sleep 600") + world.processes("--sandbox")
        request = await client.begin_call("gemini", prompt="hang")
        await until(lambda: world.processes("sleep 600"))
        assert any(world.root.glob("tmp/mcp-agents-gemini-*"))
        await client.cancel(request)
        await until(lambda: not world.processes("sleep 600") and not any(world.root.glob("tmp/*")))
        await client.begin_call("gemini", prompt="hang")
        await until(lambda: world.processes("sleep 600"))
        client.process.kill()
        await until(lambda: not any(world.root.glob("tmp/*")))


async def test_refusals_name_their_cause(world, bridge):
    async with bridge("--max-sandbox", "workspace-write") as client:
        assert (await client.refusal("gemini", prompt="hi"))["code"] == "sandbox_not_allowed"
    async with bridge() as client:
        (world.bin / "agy").unlink()
        error = await client.refusal("gemini", prompt="hi")
        assert error["code"] == "gemini_cli_unavailable"
        assert "install" in error["message"]
