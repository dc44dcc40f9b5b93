"""The codex-legacy provider, on the real Codex 0.149.1."""

import json
import shutil
import sys

import pytest

from mcp_agents import state
from tests.support.client import RpcError
from tests.support.codex import FULL_ACCESS, reviewed_hooks, sign_in, use_openai, write
from tests.support.world import CODEX, OLD_CODEX, installed, until

LEGACY = "--provider", "codex-legacy"
NINE = "codex reply start reply-start status commentary result cancel peek"
# Sends the event that the prompt names, and never the response. The model "lax" has no sandbox.
FORGETFUL = f"""#!{sys.executable}
import json, os, sys

if "--version" in sys.argv:
    sys.exit(print("codex-cli 0.150.0"))
for frame in map(json.loads, sys.stdin):
    if frame["method"] == "initialize":
        print(json.dumps(dict(id=frame["id"], result=dict())), flush=True)
    elif frame["method"] == "tools/call":
        given = frame["params"]["arguments"]
        config = given.get("config") or config
        lax = config.get("model") == "lax"
        profile = dict(id=":danger-full-access" if lax else config["default_permissions"])
        for kind in ("session_configured", "task_started", given["prompt"]):
            event = dict(type=kind, model="m", thread_id=str(os.getpid()), last_agent_message="Hi.")
            event.update(active_permission_profile=profile, model_provider_id="scripted")
            print(json.dumps(dict(method="codex/event", params=dict(msg=event))), flush=True)
"""


@pytest.fixture(autouse=True)
def old_codex(world):
    world.link("codex", installed(OLD_CODEX))


def homes(world):
    return list(world.state.glob("codex-legacy/projects/*/v1/homes/*/home"))


async def finished(client, job):
    while job["state"] not in ("completed", "failed", "canceled"):
        job = await client.call("codex-status", jobId=job["jobId"], cursor=job["cursor"])
    return job


async def test_a_call_a_reply_and_a_job(world):
    (world.codex_home / "auth.json").write_text('{"OPENAI_API_KEY": "dummy"}')
    async with world.bridge(*LEGACY, "--goal", "Ship the turnips") as client:
        names = [tool["name"] for tool in (await client.request("tools/list"))["tools"]]
        assert [name.removeprefix("codex-") for name in names] == NINE.split()
        first = await client.call(
            "codex",
            prompt="@shell echo hi > made.txt\n@final Made it.",
            cwd=world.project,
            sandbox="workspace-write",
            model_reasoning_effort="high",
        )
        assert first.text == first["content"] == "Made it."
        assert [each["path"] for each in first["changedFiles"]] == ["made.txt"]
        body = world.openai.requests[0].body
        assert body["reasoning"]["effort"] == "high" and "spawn_agent" not in json.dumps(body)
        (goal,) = [item for item in body["input"] if "Ship the turnips" in json.dumps(item)]
        assert goal["role"] == "developer"
        (home,) = homes(world)
        assert (home / "auth.json").readlink() == world.codex_home / "auth.json"
        assert "trust_level" not in (home / "config.toml").read_text()

        thread = first["threadId"]
        reply = await client.call("codex-reply", threadId=thread, prompt="@final Two.", goal="Kale")
        assert (reply.text, reply["threadId"]) == ("Two.", thread)
        history = world.openai.requests[-1].body["input"]
        assert "Made it." in json.dumps(history) and "Kale" in json.dumps(history[-1])

        prompt = "@say On it.\n@shell until [ -e go ]; do sleep 0.05; done\n@final Three."
        job = await client.call("codex-reply-start", threadId=thread, prompt=prompt)
        await until(lambda: world.processes("until [ -e go ]"))
        busy = await client.refusal("codex-reply", threadId=thread, prompt="@final No.")
        assert busy["code"] == "codex_thread_busy"
        assert (await client.call("codex-peek"))["turns"][0]["threadId"] == thread
        (world.project / "go").touch()
        await finished(client, job)
        assert (await client.call("codex-result", jobId=job["jobId"]))["text"] == "Three."
        assert "On it." in (await client.call("codex-commentary", jobId=job["jobId"]))["text"]
        client.process.kill()
    await until(lambda: not world.processes())
    assert homes(world) == [] and (world.codex_home / "auth.json").exists()


async def test_a_call_that_times_out_leaves_the_others_running(world):
    where = {"cwd": world.project, "sandbox": "workspace-write"}
    async with world.bridge(*LEGACY, "--codex_idle_timeout", 5) as client:
        other = await client.call("codex-start", prompt="@deltas 2000 0.1", **where)
        silent = "@say Hm.\n@spawn sleep 301\n@hang"
        call = await client.begin_call("codex", prompt=silent, **where)
        await until(lambda: world.processes("sleep 301"))
        with pytest.raises(RpcError) as caught:
            await client.finish_call(call)
        error = caught.value.data
        assert (caught.value.code, error["code"]) == (-32001, "codex_idle_timeout")
        assert error["partial"] == "Hm." and not world.processes("sleep 301")
        gone = await client.refusal("codex-reply", threadId=error["threadId"], prompt="Go on")
        assert gone["code"] == "codex_thread_not_found"

        (row,) = (await client.call("codex-peek"))["turns"]
        assert (row["jobId"], row["state"]) == (other["jobId"], "running")
        await client.call("codex-cancel", jobId=other["jobId"])
        assert (await finished(client, other))["state"] == "canceled"
        assert not world.processes("mcp-server")


async def test_no_more_authority_than_was_asked_for(world):
    (world.project / ".codex").mkdir()
    (world.project / ".codex/config.toml").write_text('sandbox_mode = "danger-full-access"\n')
    world.configure_codex(tables=f'[projects."{world.project}"]\ntrust_level = "trusted"')
    flags = "--max-sandbox", "workspace-write", "--allowed-models", "gpt-5.6-sol"
    async with world.bridge(*LEGACY, *flags) as client:
        ask = {"prompt": f"@shell touch made; ls {world.state}\n@final {{output}}"}
        answer = await client.call("codex", **ask, cwd=world.project, sandbox="read-only")
        assert "Permission denied" in answer.text and not (world.project / "made").exists()
        for cwd, sandbox, code in [
            (world.project, "danger-full-access", "sandbox_not_allowed"),
            (world.home, "workspace-write", "codex_workspace_state_overlap"),
        ]:
            assert (await client.refusal("codex", **ask, cwd=cwd, sandbox=sandbox))["code"] == code
        for extra in ({"model": "other"}, {"config": {}}):
            with pytest.raises(RpcError, match="invalid arguments"):
                await client.call("codex", **ask, cwd=world.project, sandbox="read-only", **extra)


async def test_an_approval_goes_to_a_blocking_caller_and_fails_a_job(world):
    decisions = ["decline", "accept"]

    async def decide(form):
        assert "echo ran" in form["message"]
        return {"action": "accept", "content": {"decision": decisions.pop(0)}}

    prompt = "@escalate echo ran-$((1+1))\n@final {output}"
    ask = {"prompt": prompt, "cwd": world.project, "sandbox": "read-only"}
    async with world.bridge(*LEGACY, "--approval_policy", "on-failure", on_form=decide) as client:
        declined = await client.call("codex", **ask)
        assert "rejected by the user" in declined.text
        thread = {"threadId": declined["threadId"], "prompt": prompt}
        assert "ran-2" in (await client.call("codex-reply", **thread)).text
        job = await client.call("codex-reply-start", **thread)
        assert (await finished(client, job))["code"] == "codex_unexpected_approval"


async def test_a_rejected_login_stops_new_turns_until_it_changes(world):
    use_openai(world)
    where = {"cwd": world.project, "sandbox": "read-only"}
    async with world.bridge(*LEGACY, env=sign_in(world, "spent", lifetime=-60)) as client:
        for prompt in ("@http 401", "Never sent"):
            error = await client.refusal("codex", prompt=prompt, **where)
            assert (error["code"], error["content"]) == ("codex_auth_invalidated", error["message"])
        assert not any("Never sent" in json.dumps(each.body) for each in world.openai.requests)
        sign_in(world, "good", lifetime=-60)
        thread = (await client.call("codex", prompt="Hello", **where))["threadId"]
        assert (await client.call("codex-reply", threadId=thread, prompt="Refreshed")).text == "OK"
        write(world.codex_home, {"rules/a.rules": 'prefix_rule(["rm"], decision="forbidden")'})
        error = await client.refusal("codex-reply", threadId=thread, prompt="@shell rm README.md")
        assert error["code"] == "codex_settings_changed"
        write(world.codex_home, {"rules/b.rules": "prefix_rule(oops"})
        error = await client.refusal("codex", prompt="@shell rm README.md", **where)
        assert "rules/b.rules has a mistake" in error["message"]


async def test_a_refused_prompt_leftover_commands_and_a_moved_codex(world):
    guard = {"type": "command", "command": "if grep -q hunter2; then echo A key >&2; exit 2; fi"}
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [guard]}]}}
    write(world.codex_home, {"hooks.json": json.dumps(hooks)})
    world.configure_codex(tables=await reviewed_hooks(world))
    (native,) = installed(OLD_CODEX).resolve().parents[2].glob("codex-*/vendor/*/bin/codex")
    world.link("codex", copy := shutil.copy(native, world.root))
    async with world.bridge(*LEGACY, *FULL_ACCESS) as client:
        where = {"cwd": world.project, "sandbox": "danger-full-access"}
        first = await client.call("codex", prompt="@spawn touch began; sleep 304", **where)
        assert (world.project / "began").exists() and not world.processes("sleep 304")
        error = await client.refusal("codex-reply", threadId=first["threadId"], prompt="hunter2")
        assert "hooks refused the prompt (A key)" in error["message"]
        world.link("codex", shutil.move(copy, world.root / "moved"))
        error = await client.refusal("codex-reply", threadId=first["threadId"], prompt="Again")
        assert error["code"] == "codex_settings_changed"


async def test_unanswered_turns_still_end_their_calls_and_idle_threads_are_limited(world):
    world.script("codex", FORGETFUL)
    env = {"MCP_AGENTS_CODEX_TERMINAL_GRACE_MS": "50"}
    async with world.bridge(*LEGACY, env=env) as client:
        where = {"cwd": world.project, "sandbox": "read-only"}
        answers = [await client.call("codex", prompt="task_complete", **where) for _ in range(17)]
        assert {answer.text for answer in answers} == {"Hi."}
        oldest, kept = (answer["threadId"] for answer in answers[:2])
        await until(lambda: len(world.processes("mcp-server")) == 16)
        evicted = await client.refusal("codex-reply", prompt="task_complete", threadId=oldest)
        assert evicted["code"] == "codex_thread_not_found"
        with pytest.raises(RpcError) as caught:
            await client.call("codex-reply", prompt="turn_aborted", threadId=kept)
        assert (caught.value.code, caught.value.data["code"]) == (-32001, "codex_turn_interrupted")


async def test_a_thread_gets_neither_another_sandbox_nor_another_folder(world):
    world.script("codex", FORGETFUL)
    (cwd := world.project / "sub").mkdir()
    ask = {"prompt": "task_complete", "cwd": cwd, "sandbox": "workspace-write"}
    async with world.bridge(*LEGACY, env={"MCP_AGENTS_CODEX_TERMINAL_GRACE_MS": "50"}) as client:
        assert (await client.refusal("codex", **ask, model="lax"))["code"] == "codex_protocol_error"
        assert not world.processes("mcp-server")
        thread = (await client.call("codex", **ask))["threadId"]
        cwd.rmdir()
        cwd.symlink_to(world.bin)
        error = await client.refusal("codex-reply", threadId=thread, prompt="task_complete")
        assert (error["code"], error["threadId"]) == ("cwd_not_found", thread)


async def test_no_home_outlives_a_failed_start_or_a_dead_bridge(world):
    world.script("codex", FORGETFUL)
    store = world.state / "codex-legacy/projects" / state.digest(world.project) / "v1/homes"
    (store / "1-dead.x/home").mkdir(parents=True)
    ask = {"prompt": "task_complete", "cwd": world.project, "sandbox": "read-only"}
    async with world.bridge(*LEGACY, env={"MCP_AGENTS_CODEX_TERMINAL_GRACE_MS": "50"}) as client:
        await client.call("codex", **ask)
        (live,) = homes(world)
        world.script("codex", '#!/bin/sh\n[ "$1" = --version ] && echo codex-cli 0.150.0\n')
        assert (await client.refusal("codex", **ask))["code"] == "codex_app_server_unavailable"
        assert homes(world) == [live]


async def test_a_failed_turn_a_dead_server_and_a_newer_codex_each_cost_one_call(world):
    where = {"cwd": world.project, "sandbox": "danger-full-access"}
    async with world.bridge(*LEGACY, *FULL_ACCESS) as client:
        error = await client.refusal("codex", prompt="@http 500", **where)
        assert error["code"] == "codex_turn_failed"

        world.link("codex", installed(CODEX))
        error = await client.refusal("codex", prompt="Hello", **where)
        assert "0.182.0" in error["message"] and "--provider codex" in error["message"]

        world.link("codex", installed(OLD_CODEX))
        call = await client.begin_call("codex", prompt="@shell sleep 303", **where)
        await until(lambda: world.processes("sleep 303"))
        asked = len(world.openai.requests)
        world.processes("mcp-server")[0].kill()
        assert (await client.finish_call(call))["code"] == "codex_outcome_unknown"
        assert not world.processes("sleep 303") and len(world.openai.requests) == asked
        assert homes(world) == []
