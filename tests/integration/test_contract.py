"""What any client may count on, as the SDK's own client sees it: both transports, both eras."""

from contextlib import asynccontextmanager

import httpx2
import mcp
import mcp_types as types
import pytest
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from mcp_agents.mcp import providers
from supervisors import open_companions
from tests.support.daemon import ROOT, open_daemon
from tests.support.scripted_anthropic import directive
from tests.support.world import BRIDGE, until


@pytest.fixture(params=["stdio", "http"])
def connect(request, world, era):
    @asynccontextmanager
    async def transport(flags):
        if request.param == "stdio":
            place = {"env": world.env, "cwd": world.project}
            yield mcp.StdioServerParameters(command=str(BRIDGE), args=flags, **place)
            return
        async with open_daemon(world, *flags) as daemon:
            headers = {name: daemon.headers()[name] for name in ("Authorization", ROOT)}
            async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
                yield streamable_http_client(daemon.url, http_client=http)

    @asynccontextmanager
    async def connect(*flags, **options):
        mode = "auto" if era == "modern" else "legacy"
        async with transport(flags) as server, mcp.Client(server, mode=mode, **options) as client:
            assert (client.protocol_version == "2026-07-28") == (era == "modern")
            yield client

    return connect


async def data(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content


async def test_codex(world, connect):
    forms, notes, decisions = [], [], ["accept", "decline"]

    async def fill(context, params):
        forms.append(params.message)
        return types.ElicitResult(action="accept", content={"decision": decisions.pop(0)})

    async def note(progress, total, message):
        notes.append(message)
        (world.project / "noted").touch()

    def turn(prompt):
        return {"cwd": str(world.project), "sandbox": "read-only", "prompt": prompt}

    async with connect("--approval_policy", "on-request", elicitation_callback=fill) as client:
        listed = [tool.name for tool in (await client.list_tools()).tools]
        assert listed == [tool.name for tool in providers.load("codex").tools]
        assert (await client.list_resources()).resources == []
        assert (await client.call_tool("ping")).content[0].text == "pong"
        assert (await client.call_tool("nothing")).structured_content["code"] == "unknown_tool"
        with pytest.raises(MCPError) as raised:
            await client.call_tool("codex", {"prompt": "hi", "cwd": "/"})
        assert raised.value.error.code == -32602
        assert raised.value.error.data["issues"][0]["argument"] == "sandbox"

        prompt = "@say Looking.\n@shell until [ -e noted ]; do sleep 0.1; done\n@final é 项目 🙂"
        result = await client.call_tool("codex", turn(prompt), progress_callback=note)
        assert result.content[0].text == result.structured_content["content"] == "é 项目 🙂"
        assert notes and all(message.startswith("Codex: ") for message in notes)

        thread = result.structured_content["threadId"]
        prompt = "@escalate touch allowed\n@escalate touch refused\n@final asked twice"
        reply = await data(client, "codex-reply", threadId=thread, prompt=prompt)
        assert reply["content"] == "asked twice"
        assert "touch allowed" in forms[0] and "touch refused" in forms[1]
        assert (world.project / "allowed").exists() and not (world.project / "refused").exists()

        job = await data(client, "codex-start", **turn("@final later"))
        (done,) = (await data(client, "codex-wait", jobIds=[job["jobId"]]))["jobs"]
        assert (done["state"], done["text"]) == ("completed", "later")

        async with open_companions() as nursery:
            nursery.start_soon(client.call_tool, "codex", turn("@shell sleep 1000"))
            await until(lambda: world.processes("sleep 1000"))
        await until(lambda: not world.processes("sleep 1000"))
        with trio.fail_after(30):
            while (await data(client, "codex-peek"))["count"]:
                await trio.sleep(0.05)


async def test_claude(world, connect):
    async with connect("--provider", "claude") as client:
        answer = await client.call_tool("claude_code", {"prompt": directive({"text": "é 🙂"})})
        assert answer.content[0].text == "é 🙂"
        refused = await client.call_tool("claude-start", {"prompt": "hi"})
        assert refused.is_error and refused.structured_content["code"] == "invalid_arguments"
        prompt = directive({"hang": True})
        job = await data(client, "claude-start", cwd=str(world.project), prompt=prompt)
        await data(client, "claude-cancel", jobId=job["jobId"])
        (done,) = (await data(client, "claude-wait", jobIds=[job["jobId"]]))["jobs"]
        assert done["state"] == "canceled"
