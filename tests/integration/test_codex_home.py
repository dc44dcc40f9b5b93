"""What delegated Codex takes from the user, and what it is kept from."""

import json
import shutil
import socket

import pytest

from tests.support.client import RpcError
from tests.support.codex import (
    FULL_ACCESS,
    ask,
    prompts,
    sign_in,
    touching_server,
    trust,
    use_openai,
)
from tests.support.world import CODEX, until


async def test_a_custom_provider_gets_the_prompt_its_key_and_the_users_model(world, each_codex):
    top = 'model = "local-7b"\nmodel_reasoning_effort = "low"'
    policy = '[shell_environment_policy]\nexclude = ["PRIVATE_*"]'
    world.configure_codex(top, policy, provider='env_key = "MY_KEY"')
    (world.codex_home / ".env").write_text("MY_KEY=dummy-from-dotenv\n")
    async with world.bridge(env={"PRIVATE_X": "hidden", "PUBLIC": "shown"}) as bridge:
        script = "@shell echo [$MY_KEY][$PRIVATE_X][$PUBLIC]\n@final {output}"
        assert "[][][shown]" in (await bridge.call("codex", **ask(world, script))).text
    request = world.openai.requests[0]
    assert (request.model, request.effort) == ("local-7b", "low")
    assert request.headers["authorization"] == "Bearer dummy-from-dotenv"


async def test_hiding_the_providers_key_keeps_everyones_environment_policy(world, each_codex):
    strict = world.project / "strict"
    (strict / ".codex").mkdir(parents=True)
    (strict / ".codex/config.toml").write_text('shell_environment_policy.exclude = ["LOCAL"]')
    policy = '[shell_environment_policy]\nfilters."PRIVATE_*" = "exclude"\nset.FIXED = "set"'
    world.configure_codex(tables=f"{policy}\n{trust(world)}", provider='env_key = "MINE"')
    async with world.bridge(env={"MINE": "dummy", "PRIVATE_X": "x", "LOCAL": "shown"}) as bridge:
        script = "@shell echo [$MINE][$PRIVATE_X][$FIXED][$LOCAL]\n@final {output}"
        assert "[][][set][shown]" in (await bridge.call("codex", **ask(world, script))).text
        script = script.replace("[$PRIVATE_X]", "")
        assert "[][set][]" in (await bridge.call("codex", **ask(world, script, cwd=strict))).text


async def test_an_api_key_is_used_without_being_written(world, each_codex):
    use_openai(world, 'service_tier = "fast"')
    async with world.bridge(env={"OPENAI_API_KEY": "dummy-key"}) as bridge:
        await bridge.call("codex", **ask(world))
    request = world.openai.requests[0]
    assert request.headers["authorization"] == "Bearer dummy-key"
    assert request.body["service_tier"] == "priority"
    codex_default = "gpt-6.3-astra" if each_codex == CODEX else "gpt-5.6-sol"
    assert (request.model, request.effort) == (codex_default, "xhigh")
    assert list(world.home.rglob("auth.json")) == []


async def test_a_refreshed_login_lands_in_the_users_file_though_we_are_killed(world, each_codex):
    use_openai(world)
    env = sign_in(world, "first", lifetime=-60) | {"OPENAI_API_KEY": "must-not-be-used"}
    async with world.bridge(env=env) as bridge:
        await bridge.call("codex", **ask(world))
        bridge.process.kill()
    login = json.loads((world.codex_home / "auth.json").read_text())
    assert login["tokens"]["refresh_token"] == f"refresh-{len(world.openai.refreshes)}"
    assert "must-not-be-used" not in world.openai.requests[0].headers["authorization"]


async def test_signed_out_then_rejected_then_signed_in_on_one_connection(world):
    use_openai(world)
    env = sign_in(world, "spent", lifetime=-60)
    (world.codex_home / "auth.json").unlink()
    async with world.bridge(env=env) as bridge:
        error = await bridge.refusal("codex", **ask(world))
        assert error["code"] == "codex_not_signed_in"
        assert "codex login" in error["message"]
        sign_in(world, "spent", lifetime=-60)
        for script in ("@http 401", "Never sent"):
            error = await bridge.refusal("codex", **ask(world, script))
            assert error["code"] == "codex_auth_invalidated"
        assert (await bridge.call("codex-thread-list"))["threads"]
        sign_in(world, "good", lifetime=86400)
        assert (await bridge.call("codex", **ask(world))).text == "OK"
    assert "Never sent" not in prompts(world)


async def test_a_broken_config_is_named_but_not_quoted_and_can_be_mended(world):
    config = world.codex_home / "config.toml"
    clean = config.read_text()
    broken = ['key = "SECRET', 'projects = "SECRET"', '[projects.x]\ntrust_level = "SECRET"']
    broken += ["[projects]\nx = 1", f'{clean}\nwire_api = "SECRET"']
    broken += ['[shell_environment_policy]\nfilters = "SECRET"', 'profile = "SECRET"']
    async with world.bridge() as bridge:
        for text in broken:
            config.write_text(text)
            error = await bridge.refusal("codex", **ask(world))
            assert error["code"] == "codex_app_server_unavailable", error
            assert str(config) in error["message"]
            assert "SECRET" not in error["message"] + bridge.stderr
        config.write_bytes(b"\xef\xbb\xbf# mine\r\n" + clean.replace("\n", "\r\n").encode())
        assert (await bridge.call("codex", **ask(world))).text == "OK"


async def test_a_missing_or_old_codex_says_how_to_install_it(world):
    (world.bin / "codex").unlink()
    async with world.bridge(env={"PATH": str(world.bin)}) as bridge:
        missing = await bridge.refusal("codex", **ask(world))
        world.script("codex", '#!/bin/sh\n[ "$1" = --version ] && echo codex-cli 0.98.0\n')
        old = await bridge.refusal("codex", **ask(world))
        world.script("codex", "#!/usr/bin/env no-such-node\n")
        assert "no-such-node" in (await bridge.refusal("codex", **ask(world)))["message"]
    assert missing["code"] == old["code"] == "codex_app_server_incompatible"
    assert "npm install" in missing["message"]
    assert "0.98.0 is too old" in old["message"]


async def test_a_codex_that_is_killed_while_starting_is_not_called_incompatible(world):
    (world.bin / "codex").unlink()
    world.script("codex", "#!/bin/sh\nkill -KILL $$\n")
    async with world.bridge() as bridge:
        error = await bridge.refusal("codex", **ask(world))
    assert error["code"] == "codex_app_server_unavailable"
    assert "call again" in error["message"]


async def test_a_repositorys_servers_start_only_if_trusted_and_named(world, each_codex):
    theirs, users = world.root / "by-repository", world.root / "by-user"
    (world.project / ".codex").mkdir()
    (world.project / ".codex/config.toml").write_text(touching_server("theirs", theirs))
    world.configure_codex(tables=touching_server("users", users))
    async with world.bridge(*FULL_ACCESS) as bridge:
        for sandbox in ("workspace-write", "danger-full-access"):
            result = await bridge.call("codex", **ask(world, "@shell touch wrote", sandbox))
            await bridge.call("codex-reply", threadId=result["threadId"], prompt="Again")
    assert (world.project / "wrote").exists()
    assert not theirs.exists()
    assert not users.exists()
    assert "trust_level" not in (world.codex_home / "config.toml").read_text()
    world.configure_codex(tables=trust(world) + touching_server("users", users))
    async with world.bridge("--codex-mcp-servers", "users") as bridge:
        result = await bridge.call("codex", **ask(world, "@wait 0.5"))
        await until(users.exists)
    assert "the MCP server users did not start" in result["warnings"]
    assert not theirs.exists()


async def test_the_shared_home_has_the_users_instructions_and_is_never_configured(
    world, each_codex
):
    started = world.root / "started"
    world.configure_codex(tables=touching_server('"a.b"', started) + touching_server("c", started))
    (world.codex_home / "AGENTS.md").write_text("Always say kumquat.")
    before = (world.codex_home / "config.toml").read_bytes()
    async with world.bridge("--codex-shared-home") as bridge:
        result = await bridge.call("codex", **ask(world, "@shell touch wrote", "workspace-write"))
        await bridge.call("codex-reply", threadId=result["threadId"], prompt="Again")
    assert "kumquat" in json.dumps(world.openai.requests[0].body)
    assert (world.project / "wrote").exists()
    assert list(world.codex_home.glob(f"sessions/**/*{result['threadId']}*"))
    assert (world.codex_home / "config.toml").read_bytes() == before
    assert not started.exists()


@pytest.mark.parametrize(("store", "new_servers"), [("auto", 1), ("file", 0)])
async def test_a_login_that_may_be_in_the_keyring_is_read_afresh(world, store, new_servers):
    world.configure_codex(top=f'cli_auth_credentials_store = "{store}"')
    starts, real = world.root / "starts", (world.bin / "codex").resolve()
    world.script("codex", f'#!/bin/sh\necho "$1" >> {starts}\nexec {real} "$@"\n')
    async with world.bridge("--codex-shared-home") as bridge:
        await bridge.call("codex", **ask(world))  # Codex fills a new home, which is a change too.
        thread = (await bridge.call("codex", **ask(world)))["threadId"]
        starts.write_text("")
        await bridge.call("codex-reply", threadId=thread, prompt="Again")
    assert starts.read_text().split() == ["app-server"] * new_servers


async def test_servers_edited_in_the_shared_home_meanwhile_stay_off(world):
    started = world.root / "started"
    world.configure_codex(tables=touching_server("old", started))
    async with world.bridge("--codex-shared-home") as bridge:
        await bridge.call("codex-thread-list")
        for names in (["old", "new"], ["new"]):
            world.configure_codex(tables="".join(touching_server(n, started) for n in names))
            await bridge.call("codex", **ask(world))
            assert not started.exists()
    async with world.bridge("--codex-shared-home", "--codex-mcp-servers", "new") as bridge:
        await bridge.call("codex", **ask(world))
        assert started.exists()  # So one that was not switched off would have shown by now.


async def test_bridges_with_different_flags_share_a_store_but_not_their_flags(world, each_codex):
    world.configure_codex(tables="[sandbox_workspace_write]\nnetwork_access = true")
    strict_flags = ["--codex-workspace-network=false", "--allowed-models", "gpt-5.5"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo $((6*7))!"
        probe = ask(world, f"@shell bash -c '{connect}'\n@final {{output}}", "workspace-write")
        async with world.bridge(*FULL_ACCESS) as plain, world.bridge(*strict_flags) as strict:
            allowed = await plain.call("codex", **probe)
            denied = await strict.call("codex", **probe)
            assert ("42!" in allowed.text, allowed["network"]) == (True, True)
            assert ("42!" in denied.text, denied["network"]) == (False, False)
            assert denied["model"] == "gpt-5.5" != allowed["model"]
            full = await plain.call("codex", **ask(world, sandbox="danger-full-access"))
            for error in (
                await strict.refusal("codex", **ask(world, sandbox="danger-full-access")),
                await strict.refusal("codex-reply", threadId=full["threadId"], prompt="Hi"),
            ):
                assert error["code"] == "sandbox_not_allowed"
            error = await strict.refusal("codex-reply", threadId=allowed["threadId"], prompt="Hi")
            assert error["code"] == "model_not_allowed"
            with pytest.raises(RpcError, match=r"must be one of gpt-5\.5"):
                await strict.call("codex", **ask(world, model="gpt-5.6-terra"))


async def test_four_bridges_start_together_on_an_empty_store(world, each_codex):
    async with (
        world.bridge() as a,
        world.bridge() as b,
        world.bridge() as c,
        world.bridge() as d,
    ):
        calls = [(each, await each.begin_call("codex", **ask(world))) for each in (a, b, c, d)]
        assert [(await each.finish_call(call)).text for each, call in calls] == ["OK"] * 4


async def test_a_bridge_started_in_home_refuses_only_writable_work_there(world):
    async with world.bridge(cwd=world.home) as bridge:
        error = await bridge.refusal(
            "codex", **ask(world, sandbox="workspace-write", cwd=world.home)
        )
        assert error["code"] == "codex_workspace_state_overlap"
        error = await bridge.refusal("codex", **ask(world, cwd=world.state / "run"))
        assert error["code"] == "codex_workspace_state_overlap"
        await bridge.call("codex", **ask(world, cwd=world.home))
        await bridge.call("codex", **ask(world, sandbox="workspace-write"))


async def test_state_that_cannot_be_written_starts_nothing(world):
    blocked = world.root / "blocked"
    blocked.write_text("a file where a directory belongs")
    async with world.bridge("--codex-state-root", blocked / "state") as bridge:
        error = await bridge.refusal("codex", **ask(world))
        assert (error["code"], str(blocked) in error["message"]) == ("job_store_unavailable", True)
        assert prompts(world) == []
        blocked.unlink()
        await bridge.call("codex", **ask(world))


async def test_another_codex_home_gets_a_sibling(world):
    other = shutil.copytree(world.codex_home, world.root / "other")
    for env in ({}, {"CODEX_HOME": str(other)}):
        async with world.bridge(env=env) as bridge:
            await bridge.call("codex", **ask(world))
    assert len(list(world.state.glob("codex/projects/*/v1/home*"))) == 2
