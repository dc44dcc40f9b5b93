"""A change of the user's applies to the next turn of a warm bridge, and lets a running one end."""

import json
from dataclasses import replace

import pytest

from tests.parity import parts
from tests.parity.case import Case
from tests.parity.compare import prompt_of
from tests.parity.facts import observe
from tests.parity.user import open_user
from tests.support.world import until

WAIT = "touch waiting; while [ ! -e <root>/go ]; do sleep 0.05; done; touch finished.mark"


def codex_user(endpoint, name, rules):
    login = json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": name})
    files = {"auth.json": login, "AGENTS.md": f"MARK_{name}", "rules/default.rules": rules}
    return Case(
        name,
        {f"endpoint {endpoint}": "/v1/responses", "header authorization": f"Bearer {name}"},
        provider="codex",
        config=parts.BUILT_IN.replace("<model>", f"<{endpoint}>"),
        files={f"~/.codex/{file}": text for file, text in files.items()},
    )


def claude_user(endpoint, name, rules):
    login = parts.SUBSCRIPTION.replace("MARK_claude_login", name)
    return Case(
        name,
        {f"endpoint {endpoint}": True, "header authorization": f"Bearer {name}"},
        provider="claude",
        settings={"env": {"ANTHROPIC_BASE_URL": f"<{endpoint}>"}, "permissions": {"deny": rules}},
        files={"~/.claude/.credentials.json": login, "~/.claude/CLAUDE.md": f"MARK_{name}"},
        env={"ANTHROPIC_API_KEY": None},
    )


USERS = {
    "codex": (
        codex_user("model", "old", ""),
        codex_user("gateway", "new", parts.FORBID_TOUCH),
    ),
    "claude": (claude_user("model", "old", []), claude_user("gateway", "new", ["Bash(touch:*)"])),
}


def assert_facts(user, present, *absent):
    facts, expected = observe(user, answered=True), present | dict.fromkeys(absent)
    assert {name: facts.get(name) for name in expected} == expected


@pytest.mark.linux
@pytest.mark.parametrize("agent", USERS)
async def test_a_new_login_provider_rule_and_instruction(agent):
    old, new = USERS[agent]
    with open_user(old) as user:
        world = user.world

        def turn(*steps):
            prompt = prompt_of(user, steps)
            return {"prompt": prompt, "cwd": world.project, "sandbox": "workspace-write"}

        user.adopt_settings()
        async with world.bridge("--provider", agent) as bridge:
            running = await bridge.begin_call(agent, **turn(WAIT))
            await until((world.project / "waiting").exists, 60)
            user.case = replace(new, env={})
            user.adopt_settings()
            user.model.requests.clear()

            await bridge.call(agent, **turn("touch forbidden.mark"))
            assert_facts(
                user, new.shows | {"sees new": True}, "endpoint model", "sees old", "made forbidden"
            )

            user.gateway.requests.clear()
            (world.root / "go").touch()
            first = await bridge.finish_call(running)
            assert not first.is_error, first
            # Claude takes up a new stored login at once, so its endpoint has to go along.
            kept, left = (new, "model") if agent == "claude" else (old, "gateway")
            assert_facts(user, kept.shows | {"made finished": True}, f"endpoint {left}")

            user.model.requests.clear()
            reply = prompt_of(user, ["touch forbidden.mark"])
            await bridge.call(f"{agent}-reply", threadId=first["threadId"], prompt=reply)
            assert_facts(user, new.shows, "endpoint model", "made forbidden")


@pytest.mark.linux
async def test_a_claude_turn_that_follows_the_endpoint_keeps_its_other_settings():
    old, new = USERS["claude"]
    settings = {"env": old.settings["env"] | {"COLOUR": "green"}}
    with open_user(replace(old, settings=settings)) as user:
        world = user.world
        user.adopt_settings()
        steps = [WAIT, "touch $COLOUR.mark; touch ~/outside; cat ~/.claude/.credentials.json > got"]
        turn = {"prompt": prompt_of(user, steps), "cwd": world.project}
        async with world.bridge("--provider", "claude") as bridge:
            running = await bridge.begin_call("claude", **turn, sandbox="workspace-write")
            await until((world.project / "waiting").exists, 60)
            user.case = replace(new, env={})
            user.adopt_settings()
            user.model.requests.clear()
            await bridge.call("claude", prompt="Hello", cwd=world.project, sandbox="read-only")
            (world.root / "go").touch()
            assert not (await bridge.finish_call(running)).is_error
        assert_facts(user, new.shows | {"made green": True}, "endpoint model")
        assert not (world.home / "outside").exists()
        assert (world.project / "got").read_text() == ""
