"""The recursion guard, with both real agents registered with each other."""

import json

import pytest

from tests.support.daemon import open_daemon
from tests.support.scripted_anthropic import ECHO, call


@pytest.mark.parametrize(
    ("provider", "tools"),
    [
        ("claude", "claude_code claude-start claude claude-thread-start"),
        ("codex", "codex codex-start"),
        ("gemini", "gemini"),
    ],
)
async def test_a_bridge_at_the_limit_refuses_work(world, provider, tools):
    async with world.bridge("--provider", provider, env={"MCP_AGENTS_DEPTH": "2"}) as client:
        for tool in tools.split():
            sandbox = {} if tool == "claude-start" else {"sandbox": "read-only"}
            error = await client.refusal(tool, prompt="hi", cwd=world.project, **sandbox)
            assert error["code"] == "delegation_depth_exceeded"
        assert (await client.call("ping")).text == "pong"


@pytest.mark.parametrize(("depth", "starts"), [("1", True), ("2", False)])
async def test_a_bridge_at_the_limit_does_not_even_start_codex(world, depth, starts):
    async with world.bridge(env={"MCP_AGENTS_DEPTH": depth}) as client:
        result = await client.attempt("codex", prompt="hi", cwd=world.project, sandbox="read-only")
        tree = (await world.run("mcp-agents", "ps", "--tree")).stdout
    assert "control socket" in tree and "stdio connection" in tree
    assert ("app-server" in tree) == (not result.is_error) == starts


@pytest.mark.parametrize(("flags", "claudes"), [([], 1), (["--max-depth", "3"], 2)])
async def test_agents_that_always_delegate_stop_at_the_limit(world, flags, claudes):
    # Codex passes on only what is named here, so the depth variable is lost on the way.
    world.configure_codex(
        tables=f"""
        [mcp_servers.claude]
        command = "mcp-agents"
        args = {json.dumps(["--provider", "claude", *flags])}
        env_vars = {json.dumps([*world.anthropic.env, "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"])}
        required = true
        default_tools_approval_mode = "approve"
        """
    )
    server = {"command": "mcp-agents", "args": ["--codex-mcp-servers", "claude", *flags]}
    (world.home / ".claude.json").write_text(json.dumps({"mcpServers": {"codex": server}}))
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["mcp__codex"]}}')
    back = '@mcp claude claude_code {"prompt": "Delegate this."}\n@final {output}'
    world.anthropic.play(
        call("mcp__codex__codex", prompt=back, cwd=world.project, sandbox="read-only") | ECHO
    )

    async with world.bridge("--provider", "claude", *flags) as client:
        result = await client.call("claude_code", prompt="Delegate this.")
    assert "delegation_depth_exceeded" in result.text
    sessions = {request.headers["x-claude-code-session-id"] for request in world.anthropic.requests}
    assert len(sessions) == claudes
    assert len(world.openai.requests) == 2  # one Codex: its call, then its answer


async def test_agents_that_delegate_through_daemons_stop_at_the_limit(world):
    limit = ("--max-depth", 3)
    async with (
        open_daemon(world, "--provider", "codex", "--codex-mcp-servers", "claude", *limit) as codex,
        open_daemon(world, "--provider", "claude", *limit) as claude,
    ):
        headers = {name: value for name, value in codex.headers().items() if name != "Host"}
        del headers["Content-Type"], headers["Accept"]
        inline = ", ".join(f'"{name}" = "{value}"' for name, value in headers.items())
        world.configure_codex(
            tables=f'[mcp_servers.claude]\nurl = "{claude.url}"\nhttp_headers = {{ {inline} }}\n'
            'required = true\ndefault_tools_approval_mode = "approve"'
        )
        server = {"type": "http", "url": codex.url, "headers": headers}
        (world.home / ".claude.json").write_text(json.dumps({"mcpServers": {"codex": server}}))
        (world.home / ".claude").mkdir(exist_ok=True)
        allowed = {"permissions": {"allow": ["mcp__codex"]}}
        (world.home / ".claude/settings.json").write_text(json.dumps(allowed))
        back = '@mcp claude claude_code {"prompt": "Delegate this."}\n@final {output}'
        arguments = {"cwd": world.project, "sandbox": "read-only"}
        world.anthropic.play(call("mcp__codex__codex", prompt=back, **arguments) | ECHO)

        async with codex.client() as client:
            result = await client.call("codex", prompt=back, **arguments)
            assert "delegation_depth_exceeded" in result.text
            # Codex, Claude and Codex ran. The deeper turns leave no mark on the user's next one.
            assert len(world.openai.requests) == 4
            await client.call("codex", prompt=back, **arguments)
            assert len(world.openai.requests) == 8
