"""The delegate is the user's own Codex, and never looser than it."""

import json
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.support.codex import (
    FULL_ACCESS,
    after,
    ask,
    bridge_after,
    finish,
    prompts,
    reviewed_hooks,
    running,
    seen,
    shell,
    trust,
    use_openai,
    write,
)
from tests.support.scripted_openai import ScriptedOpenAI
from tests.support.world import CODEX, OLD_CODEX, installed


@pytest.fixture(params=[CODEX, OLD_CODEX, "codex-legacy"])
def provider(request, world):
    """The flags of each way to reach Codex."""
    world.link("codex", installed(CODEX if request.param == CODEX else OLD_CODEX))
    return ("--provider", "codex-legacy" if request.param == "codex-legacy" else "codex")


def skill(name):
    return f"---\nname: {name}\ndescription: A skill\n---\nThe steps of {name}.\n"


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


def connect_to(server):
    return f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo online-$((6*7))'"


async def test_the_users_instructions_skills_rules_and_guard_hooks_hold(world, provider):
    hooks = {
        "PreToolUse": hook("if grep -q whoami; then echo Guarded >&2; exit 2; fi"),
        "Stop": hook(f"touch {world.root}/acted"),
    }
    rules = 'prefix_rule(pattern=["uname"], decision="forbidden")\n'
    rules += 'prefix_rule(pattern=["hostname"], decision="prompt")\n'
    rules += 'prefix_rule(pattern=["touch"], decision="allow")\n'
    files = {"AGENTS.md": "Say kumquat.", "rules/a.rules": rules, "../base.md": "You are Quince."}
    files["hooks.json"] = json.dumps({"hooks": hooks})
    files |= {f"skills/{name}/SKILL.md": skill(name) for name in ("pruning", "mcp-agents-review")}
    write(world.codex_home, files)
    write(world.project, {".codex/config.toml": 'model_verbosity = "high"'})
    top = (
        'model = "gpt-5.6-luna"\nmodel_reasoning_effort = "low"\nservice_tier = "flex"\n'
        'developer_instructions = "Say medlar."\nmodel_instructions_file = "../base.md"\n'
        f'notify = ["touch", "{world.root}/acted"]\n'
    )
    world.configure_codex(top, trust(world) + await reviewed_hooks(world))
    before = (world.codex_home / "config.toml").read_bytes()
    steps = ["uname", "hostname", "whoami", f"touch {world.root}/escaped"]
    steps.append(f"cat {world.codex_home}/skills/pruning/SKILL.md")
    async with world.bridge(*provider) as bridge:
        result = await bridge.call("codex", **ask(world, "".join(f"@shell {s}\n" for s in steps)))
    request = world.openai.requests[-1]
    assert (request.model, request.effort) == (result["model"], result["effort"])
    assert (request.model, request.effort) == ("gpt-5.6-luna", "low")
    assert request.body["text"]["verbosity"] == "high"
    if (world.bin / "codex").readlink() == installed(CODEX):  # 0.149.1 sends no such tier.
        assert request.body["service_tier"] == "flex"
    for words in ("kumquat", "medlar", "Quince", "pruning/SKILL.md", "Commands have no network"):
        assert words in seen(world)
    assert "mcp-agents-review" not in seen(world)
    expected = ["forbids", "approval", "Guarded", "Read-only", "The steps of pruning"]
    for words, output in zip(expected, request.outputs, strict=True):
        assert words in output
    assert not (world.root / "acted").exists()
    assert (world.codex_home / "config.toml").read_bytes() == before


@pytest.mark.parametrize("is_trusted", [False, True])  # A trusted thread is loaded writable.
async def test_secrets_and_denied_files_are_hidden_and_guarded_ones_stay(
    world, provider, is_trusted
):
    home = world.root / "[work] home"
    shutil.move(world.home, home)
    world.home, world.codex_home, world.env["HOME"] = home, home / ".codex", str(home)
    secrets = [".codex/auth.json", ".codex/.env", ".claude/.credentials.json", ".ssh/id"]
    write(home, dict.fromkeys([*secrets, ".local/state/mcp-agents/probe"], "A_TOKEN=SECRET\n"))
    write(home, {".codex/auth.json": '{"OPENAI_API_KEY": "SECRET"}', "cache/.envrc": "kept"})
    denied = json.dumps(
        {
            "permissions": {
                "deny": ["Read(./.env)", "Read(**/keys)", "Read(./none)", "Read(~/.none)"]
            }
        }
    )
    files = {".claude/settings.json": denied, ".env": "SECRET", "a/keys/one": "SECRET"}
    write(world.project, files | {"tools/bin/lint": "kept"})
    profile = '[permissions.mine]\nextends = ":workspace"\n[permissions.mine.filesystem]\n'
    profile += '"~/.ssh" = "deny"\n"~/.ssh/id" = "read"\n"~/cache" = "write"\n'
    if is_trusted:
        profile += trust(world)
    world.configure_codex('default_permissions = "mine" # SECRET', profile)
    env = {"ANTHROPIC_API_KEY": "SECRET", "PATH": f"{world.env['PATH']}:{world.project}/tools/bin"}
    reading = (
        "cat README.md .env a/keys/one ~/.codex/auth.json ~/.codex/.env ~/.codex/config.toml "
        "~/.claude/.credentials.json ~/.ssh/id ~/.local/state/mcp-agents/probe; env; command -v rg"
    )
    guarded = ".claude/settings.local.json .mcp.json .envrc .codex/config.toml tools/bin/git"
    writing = (
        f"mv tools moved; mkdir -p .codex; for f in {guarded} ~/cache/.envrc ~/cache/ok ~/no; "
        "do echo x > \"$f\"; done; git status --short; mkdir d && printf '%s\\n' '*** Begin Patch' "
        "'*** Add File: d/patched' +hi '*** End Patch' | apply_patch"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with world.bridge(*provider, env=env) as bridge:
            for sandbox in ("read-only", "workspace-write"):
                command = f"{reading}; {connect_to(server)}; {writing}"
                result = await shell(bridge, world, command, sandbox)
                assert "A project." in result.text and "codex-path/rg" in result.text
                assert "SECRET" not in result.text, result.text
                assert ("online-42" in result.text, result["network"]) == (False, False)
                assert "?? .mcp.json" not in result.text and "?? none" not in result.text
                assert (home / "cache/ok").exists() == (sandbox == "workspace-write")
    assert [each["path"] for each in result["changedFiles"]] == ["d/patched"]
    left = {".git", ".claude", ".env", "README.md", "a", "d", "tools"}
    assert {path.name for path in world.project.iterdir()} == left
    assert (home / "cache/.envrc").read_text() == "kept"
    assert not (home / "no").exists()


async def test_a_subfolder_has_the_projects_settings_and_gets_no_repository(world, provider):
    rule = 'prefix_rule(pattern=["uname"], decision="forbidden")'
    write(world.project, {"AGENTS.md": "Say kumquat.", ".codex/rules/a.rules": rule, "sub/f": ""})
    world.configure_codex(tables=trust(world))
    script = "@shell uname\n@shell mkdir -p .git; touch .git/HEAD made ../no; ls .git; git log"
    async with world.bridge(*provider) as bridge:
        await bridge.call(
            "codex", **ask(world, script, "workspace-write", cwd=world.project / "sub")
        )
    refused, ran = world.openai.requests[-1].outputs
    assert ("kumquat" in seen(world), "forbids" in refused, "Start" in ran) == (True, True, True)
    assert {path.name for path in (world.project / "sub").iterdir()} == {"f", "made"}
    assert "HEAD" not in ran.splitlines()
    assert not (world.project / "no").exists()


async def test_a_worktree_keeps_the_projects_ignored_rules_and_hooks(world):
    guard = {"PreToolUse": hook("if grep -q whoami; then echo Guarded >&2; exit 2; fi")}
    files = {".codex/rules/a.rules": 'prefix_rule(pattern=["uname"], decision="forbidden")'}
    files[".codex/hooks.json"] = json.dumps({"hooks": guard})
    write(world.project, files | {".gitignore": ".codex/", ".worktreeinclude": ".codex/"})
    world.configure_codex(tables=trust(world))
    world.configure_codex(tables=trust(world) + await reviewed_hooks(world))
    arguments = ask(world, "@shell uname\n@shell whoami", "workspace-write", worktree=True)
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **arguments))["threadId"]
        ruled, hooked = world.openai.requests[-1].outputs
        assert ("forbids" in ruled, "Guarded" in hooked) == (True, True)
        rule = 'prefix_rule(pattern=["id"], decision="forbidden")'
        write(world.project, {".codex/rules/a.rules": rule})
        reply = {"threadId": thread, "prompt": "@shell id"}
        error = await bridge.refusal("codex-reply", **reply)
        assert error["code"] == "codex_restriction_unsupported"
        copy = re.search("copy it to (.*), or", error["message"])[1]
        shutil.copy(world.project / ".codex/rules/a.rules", copy)
        await bridge.call("codex-reply", **reply)
        assert "forbids" in world.openai.requests[-1].outputs[-1]

        (world.project / ".codex/rules/a.rules").unlink()
        assert f"delete {copy}" in (await bridge.refusal("codex-reply", **reply))["message"]
        write(world.project, {".codex/rules/a.rules": rule, ".codex/rules/later.rules": ""})
        assert "no copy of" in (await bridge.refusal("codex-reply", **reply))["message"]


async def test_a_read_only_turn_runs_a_test_suite_and_changes_nothing(world, each_codex):
    test = "def test_it(tmp_path):\n    (tmp_path / 'f').write_text('x')\n"
    write(world.project, {"test_it.py": test})
    command = f"{sys.executable} -m pytest -q; touch made /tmp/made-by-codex; echo at=$TMPDIR"
    async with world.bridge(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}) as bridge:
        result = await shell(bridge, world, command)
    assert "1 passed" in result.text
    assert result.text.count("Read-only file system") >= 2
    assert world.git("status", "--short", "--ignored") == "?? test_it.py\n"
    # Codex reads stdout and stderr apart, so this line need not be the last.
    temp = Path(result.text.rpartition("at=")[2].splitlines()[0])
    assert temp.parent == world.home / ".local/share/mcp-agents/codex" and not temp.exists()


async def test_the_users_writable_folders_hold_only_in_workspace_write(world):
    (cache := world.home / "cache").mkdir()
    world.configure_codex(tables=f'[sandbox_workspace_write]\nwritable_roots = ["{cache}"]')
    async with world.bridge() as bridge:
        await shell(bridge, world, f"touch {cache}/by-reader", model="qwen/qwen3-coder")
        assert world.openai.requests[0].model == "qwen/qwen3-coder"
        await shell(bridge, world, f"touch {cache}/by-writer", "workspace-write")
    assert f"write only in {world.project}, {cache}" in seen(world)
    assert [path.name for path in cache.iterdir()] == ["by-writer"]
    assert "generation 2" not in bridge.stderr


async def test_full_access_is_the_users_own_default_or_keeps_their_denials(world):
    write(world.home, {".ssh/id": "SECRET"})
    command = "cat ~/.ssh/id; touch ~/outside"
    world.configure_codex('sandbox_mode = "danger-full-access"')
    async with world.bridge() as bridge:
        assert "SECRET" in (await shell(bridge, world, command, "danger-full-access")).text
    (world.home / "outside").unlink()
    profile = '[permissions.mine]\nextends = ":workspace"\nfilesystem."~/.ssh" = "deny"'
    world.configure_codex('default_permissions = "mine"', profile)
    async with world.bridge(*FULL_ACCESS) as bridge:
        assert "SECRET" not in (await shell(bridge, world, command, "danger-full-access")).text
    assert (world.home / "outside").exists()


async def test_each_change_applies_to_the_next_turn_and_spares_a_running_one(world):
    def login(key):
        write(world.codex_home, {"auth.json": json.dumps({"OPENAI_API_KEY": key})})

    async def reply(prompt="Again"):
        await bridge.call("codex-reply", threadId=thread, prompt=prompt)
        return world.openai.requests[-1]

    use_openai(world)
    login("first")
    async with world.bridge() as bridge:
        gated = "@shell until [ -e gate ]; do sleep 0.1; done\n@final Spared"
        job = await bridge.call("codex-start", **ask(world, gated))
        await running(world, "sleep 0.1")
        thread = (await bridge.call("codex", **ask(world)))["threadId"]
        write(world.project, {"AGENTS.md": "Say kumquat."})
        assert "kumquat" in json.dumps((await reply()).body)

        login("second")
        top = 'developer_instructions = "Say medlar."\nproject_doc_fallback_filenames = ["TEAM.md"]'
        use_openai(world, top)
        rule = 'prefix_rule(pattern=["uname"], decision="forbidden")'
        write(world.codex_home, {"rules/a.rules": rule})
        request = await reply("@shell uname")
        assert request.headers["authorization"] == "Bearer second"
        assert "forbids" in request.outputs[0]
        assert seen(world).count("medlar") == 1
        (world.project / "AGENTS.md").rename(world.project / "TEAM.md")
        await reply()
        write(world.project, {"TEAM.md": "Say loquat."})
        assert "loquat" in json.dumps((await reply()).body)
        (world.project / "gate").touch()
        assert (await finish(bridge, job))["text"] == "Spared"

        asked = len(prompts(world))
        use_openai(world, 'forced_login_method = "chatgpt"')
        assert "forced_login_method" in (await bridge.refusal("codex", **ask(world)))["message"]
        use_openai(world)
        (world.codex_home / "auth.json").unlink()
        assert (await bridge.refusal("codex", **ask(world)))["code"] == "codex_not_signed_in"
        first = world.openai
        with ScriptedOpenAI() as world.openai:
            world.configure_codex()
            error = await bridge.refusal("codex-reply", threadId=thread, prompt="Not there")
            assert error["code"] == "codex_provider_mismatch"
            await bridge.call("codex", **ask(world, forkFrom=thread))
            shutil.rmtree(world.state.rename(world.root / "deleted"), ignore_errors=True)
            assert (await bridge.call("codex", **ask(world))).text == "OK"
            assert len(world.openai.requests) == 2
        assert len(first.requests) == asked


async def test_a_mistake_in_the_rules_refuses_the_work_until_it_is_mended(world):
    world.configure_codex(tables=trust(world))
    async with world.bridge() as bridge:
        reply = {"threadId": (await bridge.call("codex", **ask(world)))["threadId"], "prompt": "Hi"}
        for folder in (world.project / ".codex", world.codex_home):
            write(folder, {"rules/a.rules": "prefix_rule(oops"})
            error = await bridge.refusal("codex-reply", **reply)
            assert f"{folder}/rules/a.rules has a mistake" in error["message"]
            write(folder, {"rules/a.rules": 'prefix_rule(["rm"], decision="forbidden")'})
        assert prompts(world) == ["Hello"]
        await bridge.call("codex-reply", **reply)


async def test_no_turn_runs_under_rules_that_this_codex_has_not_accepted(world):
    write(world.codex_home, {"rules/a.rules": 'prefix_rule(["rm"], decision="forbidden")'})
    failures = {"kill -9 $$": "check` was killed by signal 9", "exec no-such-node": "no-such-node"}
    async with world.bridge() as bridge:
        reply = {"threadId": (await bridge.call("codex", **ask(world)))["threadId"], "prompt": "Hi"}
        for line, cause in failures.items():
            world.script("codex", f"#!/bin/sh\n{line}\n")
            assert cause in (await bridge.refusal("codex-reply", **reply))["message"]
        (world.bin / "codex").unlink()
        assert "cannot start" in (await bridge.refusal("codex-reply", **reply))["message"]
        assert prompts(world) == ["Hello"]


async def test_no_feature_of_the_users_brings_subagents_unasked(world):
    write(world.project, {".codex/config.toml": "features.multi_agent_v2 = true"})
    world.configure_codex(tables=trust(world))
    async with world.bridge() as bridge:
        for allowed in (False, True):
            await bridge.call("codex", **ask(world, allow_subagents=allowed))
            assert ("spawn_agent" in str(world.openai.requests[-1].tools)) == allowed


async def test_in_an_untrusted_project_each_command_needs_approval(world):
    world.configure_codex(tables=trust(world, "untrusted"))
    arguments = ask(world, "@shell touch made", "workspace-write")
    async with world.bridge() as bridge:
        error = await bridge.refusal("codex", **arguments)
        assert (error["code"], prompts(world)) == ("codex_policy_conflict", [])
        assert "untrusted" in error["message"]
        assert (await finish(bridge, await bridge.call("codex-start", **arguments)))["needsAnswer"]
    assert not (world.project / "made").exists()


@pytest.mark.linux
async def test_managed_requirements_work_or_are_named(world, each_codex):
    requirements = world.root / "etc/codex/requirements.toml"
    write(requirements.parent, {requirements.name: ""})
    mounts = f"mount -t overlay overlay -o lowerdir={world.root}/etc:/etc /etc"
    mounts += f" && mount --bind {requirements.parent} /etc/codex"
    requirements.write_text('allowed_approval_policies = ["untrusted", "on-request"]')
    async with bridge_after(world, mounts) as bridge:
        script = "@escalate touch escaped\n@shell git log --format=%s\n@final {output}"
        result = await bridge.call("codex", **ask(world, script))
        assert "Start" in result.text
        assert result["warnings"] == ["an action was declined, and did not run"]
        requirements.write_text('allowed_sandbox_modes = ["read-only"]')
        error = await bridge.refusal("codex", **ask(world, sandbox="workspace-write"))
        assert "allowed_sandbox_modes" in error["message"]
        assert "A project." in (await shell(bridge, world, "cat README.md")).text
        allowed = '[allowed_permission_profiles]\n":read-only" = true\n":workspace" = true'
        requirements.write_text(allowed)
        error = await bridge.refusal("codex", **ask(world))
        assert error["code"] == "codex_policy_conflict"
        assert "allowed_permission_profiles" in error["message"]
    assert not (world.project / "escaped").exists()
    if each_codex == CODEX:
        (world.bin / "claude").unlink()
        doctor = await world.run(*after(mounts), "mcp-agents", "doctor", "--json")
        assert "allowed_permission_profiles" in doctor.stdout
