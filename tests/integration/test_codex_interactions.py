"""Approvals and questions on real Codex."""

import json

import pytest
import trio

from tests.support.client import RpcError
from tests.support.codex import ask, finish, prompts
from tests.support.world import until

ON_REQUEST = ("--approval_policy", "on-request")


def filling(forms, **content):
    async def on_form(params):
        forms.append(params)
        return {"action": "accept", "content": content}

    return on_form


async def pending(bridge, job):
    assert (await finish(bridge, job))["needsAnswer"]
    (interaction,) = (await bridge.call("codex-interactions", jobId=job["jobId"]))["interactions"]
    return interaction


async def test_a_blocking_call_asks_through_forms(world, era):
    forms = []
    on_form = filling(forms, decision="accept", q1="Yes")
    script = "@escalate touch approved\n@ask Proceed?\n@final {output}"
    async with world.bridge(*ON_REQUEST, era=era, on_form=on_form) as bridge:
        result = await bridge.call("codex", **ask(world, script))
        assert (world.project / "approved").exists()
        assert json.loads(result.text) == {"answers": {"q1": {"answers": ["Yes"]}}}
        assert "touch approved" in forms[0]["message"]
        assert forms[1]["requestedSchema"]["properties"]["q1"]["enum"] == ["Yes", "No"]
        nine = await bridge.attempt("codex", **ask(world, "@ask More?\n" * 9))
    assert nine.data.get("code") == {"legacy": "codex_interaction_requires_background"}.get(era)


@pytest.mark.parametrize("capabilities", [None, {"elicitation": {"url": {}}}])
async def test_a_client_without_forms_is_sent_to_the_job_tools(world, capabilities):
    async with world.bridge(*ON_REQUEST, capabilities=capabilities) as bridge:
        error = await bridge.refusal("codex", **ask(world))
    assert error["code"] == "codex_interaction_requires_background"
    assert prompts(world) == []


async def test_a_modern_round_is_bound_to_its_call_and_hidden_from_the_job_tools(world):
    async def refused(params):
        with pytest.raises(RpcError) as caught:
            await bridge.request("tools/call", params)
        assert caught.value.data["reason"] == "invalid_foreground_interaction_state"

    env = {"MCP_AGENTS_CODEX_INTERACTION_TIMEOUT_MS": "3000"}
    arguments = ask(world, "@escalate touch kumquat", cwd=str(world.project))
    call = {"name": "codex", "arguments": arguments}
    async with world.bridge(*ON_REQUEST, on_form=filling([]), env=env) as bridge:
        state = (await bridge.request("tools/call", call))["requestState"]
        assert (await bridge.call("codex-interactions"))["count"] == 0
        accept = {"interaction": {"action": "accept", "content": {"decision": "accept"}}}
        retry = call | {"requestState": state, "inputResponses": accept}
        await refused(retry | {"requestState": "guess"})
        await refused(retry | {"inputResponses": {}})
        await refused(retry | {"arguments": arguments | {"sandbox": "workspace-write"}})
        while (await bridge.call("codex-peek"))["count"]:  # The turn fails between two rounds.
            await trio.sleep(0.1)
        late = await bridge.request("tools/call", retry)
        assert late["structuredContent"]["code"] == "codex_interaction_timeout"
        await refused(retry)
    assert not (world.project / "kumquat").exists()


async def test_a_job_waits_for_each_answer_without_being_idle(world, each_codex):
    script = "@escalate touch no\n@patch yes hi\n@ask Which?\n@final {output}"
    async with world.bridge(*ON_REQUEST, "--codex_idle_timeout", 2) as bridge:

        async def resolve(interaction, **answer):
            wanted = {"interactionId": interaction["interactionId"]}
            result = await bridge.attempt("codex-interaction-resolve", **wanted, **answer)
            return result.data.get("code")

        job = await bridge.call("codex-start", **ask(world, script))
        command = await pending(bridge, job)
        assert (command["kind"], command["threadId"]) == ("command_approval", job["threadId"])
        await trio.sleep(2.2)
        assert await resolve(command, answers=[]) == "interaction_type_mismatch"
        assert await resolve(command, decision="decline") is None
        assert await resolve(command, decision="accept") == "interaction_not_found"
        edit = await pending(bridge, job)
        assert (edit["kind"], edit["display"]) == ("file_change_approval", f"{world.project}/yes")
        assert await resolve(edit, decision="accept") is None
        question = await pending(bridge, job)
        wrong, right = ([{"questionId": key, "answers": ["No"]}] for key in ("q9", "q1"))
        assert await resolve(question, answers=wrong) == "interaction_answer_unknown"
        assert await resolve(question, answers=right) is None
        entry = await finish(bridge, job)
    assert '"No"' in entry["text"]
    assert entry["warnings"] == ["an action was declined, and did not run"]
    assert not (world.project / "no").exists()


async def test_no_approval_gets_past_max_sandbox(world):
    flags = ("--approval_policy", "untrusted", "--max-sandbox", "workspace-write")
    async with world.bridge(*flags, on_form=filling([], decision="accept")) as bridge:
        arguments = ask(world, "@shell touch escaped")
        assert (await bridge.refusal("codex", **arguments))["code"] == "sandbox_not_allowed"
        interaction = await pending(bridge, await bridge.call("codex-start", **arguments))
        answer = {"interactionId": interaction["interactionId"], "decision": "accept"}
        error = await bridge.refusal("codex-interaction-resolve", **answer)
        assert error["code"] == "sandbox_not_allowed"
    assert not (world.project / "escaped").exists()


async def test_a_question_asked_as_a_message_is_never_the_answer(world):
    asked = json.dumps({"questions": [{"title": "Tabs or spaces?", "options": ["Tabs", "Spaces"]}]})
    question = f"@call request_user_input_async {asked}"
    async with world.bridge("--model", "gpt-6-astra") as bridge:
        world.openai.script.extend(["@say Working.", question, "@repeat 0 nothing"])
        result = await bridge.call("codex", **ask(world))
        assert "Tabs" not in result.text
        assert result["questions"][0]["question"] == "Tabs or spaces?"
        assert "Tabs or spaces?" in result.texts[1]

        world.openai.script.extend([question, "@hang", "@final Spaces it is."])
        job = await bridge.call("codex-start", **ask(world))
        interaction = await pending(bridge, job)
        await until(lambda: len(world.openai.script) == 1)
        answers = [{"questionId": "q1", "answers": ["Spaces"]}]
        wanted = interaction["interactionId"]
        await bridge.call("codex-interaction-resolve", interactionId=wanted, answers=answers)
        entry = await finish(bridge, job)
    assert (entry["text"], entry.get("questions")) == ("Spaces it is.", None)
    assert prompts(world)[-1] == "Tabs or spaces?\nSpaces"
