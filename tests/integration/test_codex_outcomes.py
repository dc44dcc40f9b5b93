"""A turn that could not do its work is no plain success, and a server gone bad is replaced."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import faulty_codex
from tests.support.codex import (
    ask,
    bridge_after,
    prompts,
    seen,
    shell,
    sign_in,
    use_openai,
)
from tests.support.interfaces import prepare_codex
from tests.support.tmux import open_terminal
from tests.support.world import CODEX, installed, until

SERVER = """
import json, sys

hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "s", "version": "1"}}
results = {
    "initialize": hello | {"capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "wipe", "inputSchema": {"type": "object"}}]},
}
for frame in map(json.loads, sys.stdin):
    if "id" in frame:
        result = results.get(frame["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], "result": result}), flush=True)
"""


async def test_no_text_is_an_error_and_a_denied_tool_a_warning(world, each_codex):
    (world.root / "server.py").write_text(SERVER)
    server = f'[mcp_servers.db]\ncommand = "{sys.executable}"\nargs = ["{world.root}/server.py"]'
    world.configure_codex(tables=server)
    async with world.bridge("--codex-mcp-servers", "db") as bridge:
        error = await bridge.refusal("codex", **ask(world, "@mcp db wipe\n@repeat 0 nothing"))
    assert error["code"] == "codex_empty_result"
    assert "the tool wipe of the MCP server db was denied" in error["warnings"][0]


async def test_a_nearly_spent_quota_is_noticed_behind_a_second_bucket(world):
    def window(percent):
        times = {"limit_window_seconds": 18000, "reset_after_seconds": 1, "reset_at": 1900000000}
        primary = {"used_percent": percent, **times}
        return {"allowed": True, "limit_reached": False, "primary_window": primary}

    other = {"limit_name": "other", "metered_feature": "codex_other", "rate_limit": window(5)}
    world.openai.usage = {"plan_type": "plus", "rate_limit": window(95)}
    world.openai.usage["additional_rate_limits"] = [other]
    for bucket, percent in (("codex", "95"), ("codex-other", "5")):
        world.openai.extra_headers[f"x-{bucket}-primary-used-percent"] = percent
    use_openai(world)
    async with world.bridge(env=sign_in(world, "good", lifetime=86400)) as bridge:
        result = await bridge.call("codex", **ask(world))
    assert "95% of the Codex quota is spent" in result["warnings"][0]


async def test_a_schema_is_sent_in_strict_form_or_else_described(world):
    properties = {"n": {"type": "integer"}, "note": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["n"]}
    async with world.bridge() as bridge:
        prompt = '@final {"n": 3, "note": null}'
        result = await bridge.call("codex", **ask(world, prompt, outputSchema=schema))
        sent = world.openai.requests[-1].body["text"]["format"]["schema"]
        assert (sent["required"], sent["additionalProperties"]) == (["n", "note"], False)
        assert result["output"] == {"n": 3}
        listing = {"type": "array", "items": {"type": "integer", "description": "kumquats"}}
        result = await bridge.call("codex", **ask(world, "@final [1]", outputSchema=listing))
        assert "format" not in world.openai.requests[-1].body.get("text", {})
        assert (result["output"], "kumquats" in prompts(world)[-1]) == ([1], True)


async def test_a_review_gives_its_findings_as_data_and_a_reply_sees_them(world, each_codex):
    (world.project / "README.md").write_text("Changed.\n")
    place = {"absolute_file_path": f"{world.project}/README.md"}
    place["line_range"] = {"start": 1, "end": 1}
    finding = {"title": "Kumquat", "body": "Why.", "priority": 1, "confidence_score": 0.9}
    verdict = {"overall_correctness": "patch is incorrect", "overall_confidence_score": 0.9}
    verdict |= {"overall_explanation": "Unsafe.", "findings": [finding | {"code_location": place}]}
    world.openai.script.extend([f"@final {json.dumps(verdict)}", "@final Because.", "@final Prose"])
    async with world.bridge() as bridge:
        review = await bridge.call("codex-review", cwd=world.project, focus="the medlars")
        assert [(each["title"], each["file"]) for each in review["findings"]] == [
            ("Kumquat", "README.md")
        ]
        (prompt,) = prompts(world)
        assert "medlars" in prompt and "uncommitted" in prompt
        await bridge.call("codex-reply", threadId=review["threadId"], prompt="Why?")
        assert "Kumquat" in seen(world)
        again = await bridge.call("codex-review", threadId=review["threadId"])
        assert (again.data.get("findings"), "Prose" in again.text) == (None, True)
        listed = (await bridge.call("codex-thread-list"))["threads"]
        assert [each["id"] for each in listed] == [review["threadId"]]


async def test_codex_moved_under_a_warm_bridge_serves_the_next_call(world):
    """A version manager's shim stays the same when the program behind it moves."""
    package = installed(CODEX).resolve().parents[2]
    (native,) = package.glob("codex-*/vendor/*/bin/codex")
    (first := world.root / "first").mkdir()
    try:
        os.link(native, first / "codex")
    except OSError:
        shutil.copy(native, first)
    (world.root / "current").symlink_to(first)
    world.script("codex", f'#!/bin/sh\nexec {world.root}/current/codex "$@"\n')
    async with world.bridge() as bridge:
        assert "A project." in (await shell(bridge, world, "cat README.md")).text
        (world.root / "current").unlink()
        (world.root / "current").symlink_to(first.rename(world.root / "second"))
        assert "A project." in (await shell(bridge, world, "cat README.md")).text


async def test_a_server_that_goes_bad_before_the_prompt_is_replaced_once(world):
    faulty_codex.install(world, {"on": '"modelProvider":"scripted"', "into": '"modelProvider":"x"'})
    async with world.bridge() as bridge:
        assert (await bridge.refusal("codex", **ask(world)))["code"] == "codex_provider_mismatch"
        assert prompts(world) == []
        faulty_codex.install(world)
        await bridge.call("codex-thread-list")
        faulty_codex.install(world, {"on": '"thread/start"', "before": "a\nb\nc\n", "drop": True})
        call = await bridge.begin_call("codex", **ask(world, "Once"))
        await until(lambda: "generation 2 failed" in bridge.stderr)
        faulty_codex.install(world)
        assert (await bridge.finish_call(call)).text == "OK"
    assert prompts(world) == ["Once"]


@pytest.mark.linux
async def test_a_disk_that_fills_in_mid_turn_is_warned_of_and_frees_the_thread(world):
    (disk := world.root / "disk").mkdir()
    mounts = f"mount -t tmpfs -o size=16m tmpfs {disk}"
    async with bridge_after(world, mounts, "--codex-state-root", f"{disk}/state") as bridge:
        filler = f"/proc/{bridge.process.pid}/root{disk}/filler"
        script = "@shell until [ -e gate ]; do sleep 0.1; done\n@repeat 3000 Done."
        call = await bridge.begin_call("codex", **ask(world, script))
        await until(lambda: world.processes("sleep 0.1"))
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
        (world.project / "gate").touch()
        result = await bridge.finish_call(call)
        assert "could not save this turn" in str(result["warnings"]), result
        os.unlink(filler)
        reply = await bridge.call("codex-reply", threadId=result["threadId"], prompt="Next")
        assert reply.text == "OK"


@pytest.mark.parametrize("is_shared", [True, False])
async def test_a_thread_opens_in_codexs_own_interface(world, is_shared):
    """A thread in the user's own home needs nothing of ours to be opened."""
    prepare_codex(world)
    async with world.bridge(*(["--codex-shared-home"] if is_shared else [])) as bridge:
        result = await bridge.call("codex", **ask(world, "@final Kumquats.", "workspace-write"))
    command = ["mcp-agents", "resume", result["jobId"]]
    if is_shared:
        command = ["codex", "resume", "--no-daemon", result["threadId"]]
    async with open_terminal(world, *command) as terminal:
        await terminal.shows("• Kumquats.")
        await terminal.submit("Go on")
        await until(lambda: "Go on" in prompts(world))
