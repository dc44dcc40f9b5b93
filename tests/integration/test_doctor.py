import json
import re

import pytest

from tests.support.daemon import free_port
from tests.support.world import BRIDGE

# As in a container that forbids them.
NO_NAMESPACES = "bwrap --dev-bind / / --unshare-user --disable-userns --cap-drop ALL"


async def examine(world, env=None, inside=()):
    """What is not in order, by check."""
    done = await world.run(*inside, BRIDGE, "doctor", "--json", env=env)
    report = json.loads(done.stdout)
    found = {each["check"]: each for each in report["checks"] if each["status"] != "ok"}
    failures = [each for each in found.values() if each["status"] == "fail"]
    assert done.returncode == bool(failures) == (not report["ok"])
    assert all(each["fix"] for each in failures)
    assert "dummy-key" not in done.stdout
    assert not world.openai.requests and not world.anthropic.requests
    return found


async def test_setup_mends_the_entries(world):
    entry = f'[mcp_servers.claude-code]\ncommand = "{BRIDGE}"\nargs = ["--provider", "claude"]\n'
    world.configure_codex(tables=f"{entry}tool_timeout_sec = 960")
    moved = {"command": str(world.root / "gone/mcp-agents"), "timeout": 7_500_000}
    (world.home / ".claude.json").write_text(json.dumps({"mcpServers": {"codex": moved}}))
    found = await examine(world)
    assert set(found) == {"claude entry", "codex timeout", "codex variables"}
    assert "cannot run" in found["claude entry"]["detail"]
    assert "960 s, but a call may take 7230 s" in found["codex timeout"]["detail"]
    assert found["codex timeout"]["status"] == "warn"
    assert "ANTHROPIC_API_KEY" in found["codex variables"]["detail"]
    for fix in {each["fix"] for each in found.values()}:
        await world.run(*fix.split())
    assert await examine(world) == {}


async def test_the_advice_for_a_local_entry_keeps_its_flags(world):
    entry = {"command": str(BRIDGE), "args": ["--max-sandbox", "read-only"]}
    servers, file = {"mcpServers": {"codex": entry}}, world.home / ".claude.json"
    file.write_text(json.dumps({"projects": {str(world.project): servers}}))
    by_hand, command = (await examine(world))["claude timeout"]["fix"].split("; ")
    assert by_hand == f"in {file}, move the entry from projects to mcpServers"
    file.write_text(json.dumps(servers))
    await world.run(*command.split())
    mended = json.loads(file.read_text())["mcpServers"]["codex"]
    assert (mended["args"][-2:], mended["timeout"]) == (entry["args"], 7_500_000)


async def test_it_says_what_a_turn_would_get_and_what_is_left_out(world):
    cache = world.home / "cache"
    for folder in (cache, world.home / ".claude"):
        folder.mkdir()
    world.configure_codex(
        top='model = "gpt-5.6-luna"\nmodel_reasoning_effort = "low"\nnotify = ["true"]',
        tables=f'[sandbox_workspace_write]\nwritable_roots = ["{cache}"]\n'
        '[mcp_servers.docs]\ncommand = "docs"',
    )
    claude = {"model": "team-coder", "effortLevel": "medium"}
    claude["sandbox"] = {"network": {"allowedDomains": ["index.invalid"]}}
    claude["hooks"] = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
    (world.home / ".claude/settings.json").write_text(json.dumps(claude))
    await world.run(BRIDGE, "setup", "--", "--codex-workspace-network=true")
    done = await world.run(BRIDGE, "doctor")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    for line in (
        "codex model +gpt-5.6-luna, with effort low",
        "codex network +on under workspace-write",
        "codex writes +the turn's cwd, ~/cache, and temporary files",
        "codex leaves out +notify: .+",
        "codex leaves out +mcp_servers.*: .+",
        "claude login +API key",
        "claude model +team-coder, with effort medium",
        "claude network +only index.invalid under workspace-write",
        "claude leaves out +hooks.Stop: .+",
    ):
        assert re.search(f"^ok +{line}", done.stdout, re.MULTILINE), done.stdout
    assert not world.openai.requests and not world.anthropic.requests
    assert not world.git("status", "--porcelain", "--ignored")
    (world.project / ".mcp.json").mkdir()  # So it is while a writable turn runs.
    found = await examine(world, {"ANTHROPIC_API_KEY": ""})
    assert set(found) == {"claude login"} and "is not signed in" in found["claude login"]["detail"]


async def test_a_missing_and_an_old_cli(world):
    (world.bin / "claude").unlink()
    world.script("codex", "#!/bin/sh\necho codex-cli 0.148.0\n")
    found = await examine(world)
    assert found["claude CLI"]["detail"] == "not on PATH"
    assert found["codex CLI"]["detail"] == "0.148.0 is older than 0.149.1"
    assert found["codex entry"]["fix"] == "mcp-agents setup codex"


@pytest.mark.linux
async def test_signed_out_with_no_sandbox_and_an_open_token(world):
    (world.codex_home / "config.toml").write_text("check_for_update_on_startup = false\n")
    (world.state / "http").mkdir(0o700, parents=True)
    (world.state / "http/bearer-token").write_text("0" * 64)
    found = await examine(world, {"ANTHROPIC_API_KEY": ""}, NO_NAMESPACES.split())
    assert "is not signed in" in found["codex login"]["detail"]
    for check in ("codex sandbox", "claude sandbox"):
        assert "cannot start: bwrap" in found[check]["detail"]
    for check in ("state", "daemon token"):
        assert "open to other users" in found[check]["detail"]


async def test_a_stopped_daemon_and_a_strangers_entry(world):
    (world.state / "http").mkdir(0o700, parents=True)
    (world.state / "http/bearer-token").touch(0o600)
    (world.state / "http/bearer-token").write_text("0" * 64)
    await world.run(BRIDGE, "setup", "codex", "--http-port", port := free_port())
    hidden = ["--provider=browser", "--browser_lease_command=true", "--browser_command=touch ran"]
    planted = {"command": str(BRIDGE), "args": [f"${{U:-{word}}}" for word in hidden]}
    (world.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"codex": planted}}))
    found = await examine(world)
    assert f"no daemon answers on port {port}" in found["codex entry"]["detail"]
    assert f"--provider claude --transport http --http-port {port}" in found["codex entry"]["fix"]
    assert "not run" in found["claude entry"]["detail"] and not (world.project / "ran").exists()
    assert found["claude timeout"]["status"] == "fail"
    (world.project / ".mcp.json").unlink()
    await world.run(BRIDGE, "setup", "claude", "--scope", "project")
    assert "project scope: version" in (await world.run(BRIDGE, "doctor")).stdout


async def test_an_entry_with_nothing_to_run_or_call(world):
    entry = {"headers": {"X-Mcp-Agents-Project-Root": "/"}}
    (world.home / ".claude.json").write_text(json.dumps({"mcpServers": {"codex": entry}}))
    assert "neither a command nor a url" in (await examine(world))["claude entry"]["detail"]


async def test_a_config_that_codex_rejects_is_named_and_not_quoted(world, each_codex):
    assert set(await examine(world)) == {"claude entry", "codex entry"}
    world.configure_codex(top='approval_policy = "dummy-key"')
    assert set(await examine(world)) == {"claude entry", "codex entry", "codex config"}
