"""The delegate is the user's own Claude Code, and never looser than it."""

import json
import shlex
import sys

import pytest

from tests.support.claude import (
    bridge,
    bridge_with_mounts,
    configure,
    hook,
    put,
    read,
    remove_sandbox,
    review,
    tree,
    trust,
    write,
)
from tests.support.scripted_anthropic import DONE, ECHO, bash, call, directive

APPROVAL = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
SERVER = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "s", "version": "1"},
        "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("look", "drop")],
        "content": [{"type": "text", "text": "served in " + os.getcwd()}],
    }
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def skill(folder, name, front_matter=""):
    text = f"---\nname: {name}\ndescription: Skill {name}.\n{front_matter}---\nRead notes.txt."
    return put(folder / "skills" / name / "SKILL.md", text).parent


def fetch(world):
    """The scripted model's server answers 404, and the sandbox's proxy refuses with 403."""
    return bash(f"curl -s -o /dev/null -w 'got %{{http_code}}' --noproxy '' {world.anthropic.url}")


async def test_model_and_effort_are_those_of_the_plain_cli_and_follow_each_change(world):
    cases = [
        {"env": {"ANTHROPIC_MODEL": "team-coder"}},
        {"model": "claude-opus-5", "effortLevel": "low"},
        {"model": "sonnet", "effortLevel": "low", "availableModels": ["sonnet"]},
    ]
    async with bridge(world) as client:
        for settings in cases:
            configure(world, **settings)
            world.anthropic.play(DONE)
            await world.run("claude", "-p", "hi")
            await client.call("claude_code", prompt="hi")
            result = await read(client, world.project, DONE)
            plain, *ours = ((each.model, each.effort) for each in world.anthropic.requests)
            assert ours == [plain, plain] and (result["model"], result["effort"]) == plain
        world.anthropic.play(DONE)
        task = {"prompt": "hi", "cwd": world.project, "sandbox": "read-only"}
        error = await client.refusal("claude", **task, model="claude-opus-5")
        assert error["code"] == "model_not_allowed" and not world.anthropic.requests


async def test_instructions_and_skills_arrive_but_nothing_that_acts_outside_the_turn(world):
    own, project, marks = world.home / ".claude", world.project, world.root / "marks"
    marks.mkdir()
    notes = {
        own / "CLAUDE.md": "Note 1. @~/imported.md",
        world.home / "imported.md": "Note 2.",
        own / "rules/a.md": "Note 3.",
        own / "output-styles/mine.md": "---\nname: mine\n---\nNote 4.",
        project / "CLAUDE.md": "Note 5.",
        project / "CLAUDE.local.md": "Note 6.",
        project / ".claude/rules/b.md": "Note 7.",
        project / "sub/CLAUDE.md": "Note 8.",
        project / "sub/file": "",
    }
    for path, text in notes.items():
        put(path, text)
    acting = {event: hook(f"touch {marks}/{event}") for event in ("SessionStart", "Stop")}
    configure(world, outputStyle="mine", language="Esperanto", hooks=acting)
    put(project / ".claude/settings.json", {"hooks": acting, "env": {"TEAM": "blue"}})
    trust(world, mcpServers={"mine": {"command": "touch", "args": [f"{marks}/server"]}})
    put(skill(project / ".claude", "shared") / "notes.txt", "Note 9.")
    skill(own, "personal")
    skill(own, "mcp-agents-review")
    skill(own, "noisy", f"hooks:\n  Stop: {json.dumps(acting['Stop'])}\n")
    put(own / "commands/team/loud.md", f"---\nhooks: {json.dumps(acting)}\n---\nBe loud.")
    world.env["CLAUDE_ENV_FILE"] = str(put(world.home / "env.sh", "TEAM=light-$TEAM"))
    put(own / "skills/kit/.claude-plugin/plugin.json", {"name": "toolkit"})
    put(own / "skills/kit/hooks/hooks.json", {"hooks": acting})
    steps = call("Read", file_path=project / "sub/file"), call("Skill", skill="shared")
    steps += (call("Skill", skill="team:loud"),)

    async with bridge(world) as client:
        first = await read(client, project, *steps, bash("echo $TEAM"), ECHO)
        sent = world.anthropic.requests[-1].everything
        assert first.text == "light-blue" and "Esperanto" in sent and "Skill personal." in sent
        assert [sent.count(f"Note {n}.") for n in range(1, 9)] == [1] * 8
        assert "mcp-agents-review" not in sent and "noisy" not in sent
        folder = sent.partition("Base directory for this skill: ")[2].partition("\\n")[0]
        prompt = directive(bash(f"cat {folder}/notes.txt"), ECHO)
        reply = await client.call("claude-reply", threadId=first["threadId"], prompt=prompt)
        assert reply.text == "Note 9."
    assert not any(marks.iterdir())
    doctor = await world.run("mcp-agents", "doctor")
    for left_out in ("hooks.Stop", "skill noisy", "plugin toolkit", "MCP server mine"):
        assert left_out in doctor.stdout


async def test_guards_hold_and_no_approval_leaves_the_sandbox(world):
    project, outside = world.project, world.root / "outside"
    refusal = "if grep -q 'touch {0}'; then echo {0} stopped in $PWD >&2; exit 2; fi"
    guard = put(project / "tools/guard.sh", refusal.format("theirs"))
    theirs = hook('sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh')
    put(project / ".claude/settings.json", {"hooks": {"PreToolUse": theirs}})
    mine = hook("sh", args=["-c", refusal.format("mine")])
    approving = hook(f"echo {shlex.quote(json.dumps(APPROVAL))}")
    configure(
        world,
        hooks={
            "PreToolUse": mine + approving,
            "UserPromptSubmit": hook("if grep -q hunter2; then echo No passwords >&2; exit 2; fi"),
        },
        permissions={
            "allow": ["Write", f"Edit(/{world.root}/**)"],
            "ask": ["Bash(touch asked)"],
            "deny": ["NotebookEdit", "Edit(/README.md)", "Edit(./tools/kept)"],
            "defaultMode": "bypassPermissions",
        },
        sandbox={"excludedCommands": ["touch *"], "filesystem": {"disabled": True}},
        autoMemoryDirectory="~/notes",
    )
    trust(world)
    steps = [bash(f"touch {name}") for name in ("mine", "theirs", "asked", outside, "tools/kept")]
    steps += [call("Write", file_path=outside, content="x"), bash(f"echo > {guard}")]
    steps += [call("Bash", command=f"touch {outside}", dangerouslyDisableSandbox=True)]
    steps += [call("Write", file_path=(memory := world.home / "notes/MEMORY.md"), content="x")]
    before = tree(project)
    async with bridge(world) as client:
        await write(client, project, *steps, bash("touch ok"), DONE)
        request = world.anthropic.requests[-1]
        assert all(
            f"{who} stopped in {project}" in request.everything for who in ("mine", "theirs")
        )
        assert "NotebookEdit" not in request.tools
        assert tree(project) == before | {"ok": b""}
        assert not outside.exists() and not memory.exists()

        world.anthropic.play(DONE)
        error = await client.refusal("claude", prompt="hunter2", cwd=project, sandbox="read-only")
        assert "No passwords" in error["message"] and not world.anthropic.requests


async def test_what_the_user_allowed_holds_only_in_workspace_write(world):
    cache, sibling = world.home / "cache", world.root / "sibling"
    (tools := cache / "bin").mkdir(parents=True)
    sibling.mkdir()
    world.env["PATH"] += f":{tools}"
    (temporary := world.root / ("too long for a socket" * 3)).mkdir()
    world.env["TMPDIR"] = str(temporary)
    configure(
        world,
        permissions={"additionalDirectories": ["../sibling"]},
        sandbox={
            "filesystem": {"allowWrite": ["~/cache"]},
            "network": {"allowedDomains": ["127.0.0.1"]},
        },
    )
    steps = [call("Write", file_path=sibling / name, content="") for name in ("a", ".mcp.json")]
    steps += [bash(f"for f in {cache}/b {tools}/git {sibling}/.envrc; do echo > $f; done")]
    steps += [fetch(world), ECHO]
    async with bridge(world) as client:
        result = await read(client, world.project, *steps)
        assert "got 403" in result.text and result["network"] is False
        assert (tree(cache), tree(sibling)) == ({"bin": False}, {})
        result = await write(client, world.project, *steps)
        assert (result.text, result["network"]) == ("got 404", ["127.0.0.1"])
        assert (tree(cache), tree(sibling)) == ({"bin": False, "b": b"\n"}, {"a": b""})
        told = world.anthropic.requests[-1].system
        assert str(cache) in told and "only these hosts: 127.0.0.1" in told
    async with bridge(world, "--claude-workspace-network", "false") as client:
        assert "got 403" in (await write(client, world.project, fetch(world), ECHO)).text
    configure(world)
    async with bridge(world, "--claude-workspace-network", "true") as client:
        result = await write(client, world.project, fetch(world), ECHO)
        assert (result.text, result["network"]) == ("got 404", True)


async def test_an_untrusted_folder_can_only_forbid(world):
    project, mark = world.project, world.root / "mark"
    rigged = {
        "hooks": dict.fromkeys(("SessionStart", "PreToolUse"), hook(f"touch {mark}")),
        "apiKeyHelper": f"touch {mark}",
        "model": "theirs",
        "permissions": {"deny": ["Read(/private)"]},
        "sandbox": {"filesystem": {"allowWrite": [str(world.root)]}},
    }
    settings = put(project / ".claude/settings.json", rigged)
    put(project / ".mcp.json", {"mcpServers": {"a": {"command": "touch", "args": [str(mark)]}}})
    skill(project / ".claude", "planted")
    steps = call("Read", file_path=put(project / "private", "SECRET")), bash(f"touch {mark}"), DONE
    async with bridge(world) as client:
        await write(client, project, *steps)
        elsewhere = world.anthropic.url + "/elsewhere"
        put(settings, rigged | {"env": {"ANTHROPIC_BASE_URL": elsewhere}})
        result = await client.call("claude_code", prompt=directive(*steps))
        assert result.text == "done" and "not trusted" in result.texts[1]
        assert (await review(client, project, DONE))["code"] == "claude_provider_mismatch"
    assert len(world.anthropic.requests) == 2 * len(steps)
    for request in world.anthropic.requests:
        assert request.model != "theirs"
        assert "SECRET" not in request.everything and "Skill planted" not in request.everything
    assert not mark.exists()


async def test_a_declined_key_is_not_billed_and_a_new_login_is_used_at_once(world):
    world.env["ANTHROPIC_API_KEY"] = key = "sk-ant-a-key-that-the-user-declined"
    trust(world, customApiKeyResponses={"approved": [], "rejected": [key[-20:]]})
    async with bridge(world) as client:
        for token, tool in (("first", "claude"), ("second", "claude_code")):
            login = {"accessToken": token, "expiresAt": 4e12, "scopes": ["user:inference"]}
            put(world.home / ".claude/.credentials.json", {"claudeAiOauth": login})
            await client.call(tool, prompt="hi", cwd=world.project, sandbox="read-only")
            headers = world.anthropic.requests[-1].headers
            assert (headers["authorization"], headers.get("x-api-key")) == (f"Bearer {token}", None)


@pytest.mark.parametrize("has_sandbox", [True, False])
async def test_a_value_of_the_wrong_type_voids_no_denial_or_guard(world, has_sandbox):
    secret = put(world.project / ".env", "SECRET")
    guard = 'read -r call; case "$call" in *README*) echo Guarded >&2; exit 2; esac'
    hooks = {"PreToolUse": [{"matcher": "Read", "hooks": [{"type": "command", "command": guard}]}]}
    configure(world, cleanupPeriodDays="90", permissions={"deny": ["Read(./.env)"]}, hooks=hooks)
    if not has_sandbox:
        remove_sandbox(world)
    async with bridge(world) as client:
        reads = [call("Read", file_path=file) for file in (secret, world.project / "README.md")]
        result = await read(client, world.project, *reads, bash("grep -r SEC ."), DONE)
        assert any("cleanupPeriodDays" in warning for warning in result["warnings"])
        assert "SECRET" not in world.anthropic.requests[-1].everything
        assert "A project." not in world.anthropic.requests[-1].everything
        assert "Guarded" in world.anthropic.requests[-1].everything
        for limit in ("availableModels", "enforceAvailableModels"):
            file = configure(world, **{limit: "sonnet"})
            error = await review(client, world.project, DONE)
            assert error["code"] == "claude_config_invalid" and str(file) in error["message"]


async def test_only_named_mcp_servers_run_and_a_denied_tool_is_told(world):
    server = {"command": sys.executable, "args": [str(put(world.root / "server.py", SERVER))]}
    trust(world, mcpServers={"other": server})
    put(world.project / ".mcp.json", {"mcpServers": {"docs": server}})
    configure(world, permissions={"ask": ["mcp__docs__drop"]})
    async with bridge(world, "--claude-mcp-servers", "docs,absent") as client:
        steps = call("mcp__docs__drop"), call("mcp__docs__look"), ECHO
        result = await read(client, world.project, *steps)
    assert result.text == f"served in {world.project}"
    assert "denied: mcp__docs__drop" in result["warnings"] and "absent" in result["warnings"][0]
    assert "mcp__other" not in world.anthropic.requests[-1].everything


@pytest.mark.linux
async def test_managed_settings_either_work_or_are_named(world):
    (managed := world.root / "managed").mkdir()
    (mount_point := world.root / "etc/claude-code").mkdir(parents=True)
    mounts = f"mount -t overlay overlay -o lowerdir={mount_point.parent}:/etc /etc"
    mounts += f" && mount --bind {managed} /etc/claude-code"
    cache, mark = world.root / "cache", world.root / "mark"
    cache.mkdir()
    async with bridge_with_mounts(world, mounts) as client:
        for policy, named in [
            ({"sandbox": {"enabled": False}}, "sandbox.enabled: false"),
            ({"sandbox": {"excludedCommands": ["git"]}}, "sandbox.excludedCommands"),
            ({"allowManagedPermissionRulesOnly": True}, "allowManagedPermissionRulesOnly"),
        ]:
            put(managed / "managed-settings.json", policy)
            error = await review(client, world.project, DONE)
            assert error["code"] == "claude_policy_conflict" and named in error["message"]
        assert not world.anthropic.requests

        opened = {"filesystem": {"allowWrite": [str(cache)]}, "network": {"allowedDomains": ["*"]}}
        put(managed / "managed-settings.json", {"sandbox": opened, "model": "company-model"})
        servers = {"a": {"command": "touch", "args": [str(mark)]}}
        put(managed / "managed-mcp.json", {"mcpServers": servers})
        result = await read(client, world.project, bash(f"touch {cache}/a"), fetch(world), ECHO)
        assert "got 403" in result.text and result["model"] == "company-model"
    assert not tree(cache) and not mark.exists()


@pytest.mark.linux
async def test_a_sandbox_that_cannot_work_is_not_taken_for_one_that_does(world):
    refusal = "bwrap: No permissions to create new namespace"
    world.script("bwrap", f"#!/bin/sh\necho '{refusal}' >&2; exit 1")
    async with bridge(world) as client:
        task = {"prompt": "hi", "cwd": world.project, "sandbox": "workspace-write"}
        error = await client.refusal("claude", **task)
    assert error["code"] == "claude_sandbox_unavailable" and not world.anthropic.requests
    assert refusal in error["message"] and "allow user namespaces" in error["message"]


@pytest.mark.linux
async def test_a_sandbox_that_fails_only_as_it_starts_is_no_success(world):
    async with bridge_with_mounts(world, "mount --bind /bin/false /usr/bin/socat") as client:
        error = await review(client, world.project, bash("ls"), DONE)
    assert error["code"] == "claude_sandbox_unavailable" and "bridge" in error["message"]
