"""Real Claude Code and real Codex as the bridge's MCP clients."""

import json
import re
import sys
from pathlib import Path

import pytest

from bench import demo


def hide(world, *programs):
    """Leave the user a PATH with all of the system's programs but these."""
    system = world.root / "system"
    system.mkdir()
    found = {path.name: path for folder in ("/bin", "/usr/bin") for path in Path(folder).iterdir()}
    for name in found.keys() - programs:
        (system / name).symlink_to(found[name])
    world.env["PATH"] = f"{world.bin}:{system}"


@pytest.mark.linux
async def test_each_gets_an_answer_from_the_other_with_no_system_sandbox_installed(world):
    hide(world, "bwrap", "socat")
    result = await demo.claude_asks_codex(world)
    assert (world.project / demo.FILE).read_text() == f"{demo.CONTENT}\n"
    assert result["sandbox"] == "workspace-write"
    assert result["changedFiles"] == [
        {"path": demo.FILE, "status": "added", "added": 1, "removed": 0}
    ]
    assert world.openai.requests[0].prompt == demo.TASK

    assert (await demo.codex_asks_claude(world)).endswith(f'"content":"{demo.OPINION}"}}')


async def test_a_model_whose_client_cuts_a_long_answer_is_told_how_to_page_it(world):
    findings = "".join(f"Finding {number}: {'x' * 48}\n" for number in range(1000))
    demo.register_with_codex(world)
    world.anthropic.play({"text": findings})
    world.openai.script += ['@mcp claude claude_code {"prompt": "Review"}', "@final Seen."]
    await demo.run_codex(world, "Ask Claude.")
    (seen,) = world.openai.requests[-1].outputs
    assert "Finding 500:" not in seen and "claude-result with this jobId" in seen

    (job_id,) = re.findall(r'"jobId":"([\w-]+)"', seen)
    async with world.bridge("--provider", "claude") as bridge:
        pages = [await bridge.call("claude-result", jobId=job_id)]
        while not pages[-1]["done"]:
            offset = pages[-1]["nextOffset"]
            pages.append(await bridge.call("claude-result", jobId=job_id, offset=offset))
    assert "".join(page["text"] for page in pages).strip() == findings.strip()


async def test_the_demo_fails_when_the_bridge_does_not_work(world):
    world.script("mcp-agents", "#!/bin/sh\nexit 1\n")
    with pytest.raises(demo.Failed, match="did not write"):
        await demo.claude_asks_codex(world)
    with pytest.raises(demo.Failed):
        await demo.codex_asks_claude(world)


@pytest.mark.parametrize("client", ["claude", "codex"])
async def test_listing_the_tools_does_not_load_the_sdk(world, client):
    log = world.root / "imports"
    bridge = f"{sys.executable} -X importtime -m mcp_agents"
    world.script("mcp-agents", f'#!/bin/sh\nexec {bridge} "$@" 2>> {log}\n')
    if client == "claude":
        demo.register_with_claude(world)
        await demo.run_claude(world, "Hello")
        assert "mcp__codex__codex-reply" in world.anthropic.requests[0].everything
    else:
        demo.register_with_codex(world)
        await demo.run_codex(world, "Hello")
        assert "Delegate to Claude." in json.dumps(world.openai.requests[0].body)
    imported = {line.rpartition("|")[2].strip() for line in log.read_text().splitlines()}
    assert "mcp_agents.mcp.front" in imported
    assert not imported & {"mcp", "trio", "pydantic"}
