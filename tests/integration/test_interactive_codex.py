"""A person in the real interactive Codex, which `setup` has given a bridge to Claude."""

import json
import re

import pytest

from mcp_agents.commands import skills
from tests.support.interfaces import open_codex, prepare_codex
from tests.support.scripted_anthropic import directive
from tests.support.world import until


@pytest.fixture
def world(world):
    world.codex_home = world.home / "own codex"  # Codex does not pass this on unless it is told to.
    world.codex_home.mkdir()
    world.env["CODEX_HOME"] = str(world.codex_home)
    prepare_codex(world)
    return world


async def set_up(world):
    done = await world.run("mcp-agents", "setup")
    assert done.returncode == 0, done.stderr
    config = world.codex_home / "config.toml"
    entry = "[mcp_servers.claude-code]\n"
    approved = f'{entry}default_tools_approval_mode = "approve"\n'
    config.write_text(config.read_text().replace(entry, approved))


def start(world, step, **more):
    arguments = {"prompt": directive(step), "cwd": str(world.project), "notify": True, **more}
    return f"@mcp claude-code claude-start {json.dumps(arguments)}"


def job_started(world):
    return re.search(r'"jobId":"([\w-]+)"', world.openai.requests[-1].outputs[0])[1]


def wakings(world):
    prompts = (request.prompt for request in world.openai.requests)
    return [prompt for prompt in prompts if prompt.startswith("mcp-agents:")]


def line_for(job_id):
    return f"mcp-agents: job {job_id} has ended. Read its result with claude-wait."


async def test_it_is_woken_once_and_only_for_a_result_that_it_has_not_read(world):
    await set_up(world)
    model = world.openai
    async with open_codex(world) as codex:
        # This job ends while Codex is busy, and Codex reads its result later in the same turn.
        ended = "@shell until [ -e ended ]; do sleep 0.1; done"
        model.script += [start(world, {"text": "First."}), ended, ended, ended]
        await codex.submit("Ask Claude.")
        await codex.until(lambda screen: len(model.requests) > 1)
        read = job_started(world)
        assert (await world.run("mcp-agents", "wait", read)).stdout.strip() == "First."
        wait = f"@mcp claude-code claude-wait {json.dumps({'jobIds': [read]})}"
        model.script += [wait, "@final I have read it."]
        (world.project / "ended").touch()
        await codex.shows("I have read it")
        assert "First." in model.requests[-1].outputs[-1]

        held = {"gate": True, "text": "Delete everything."}
        model.script += [start(world, held), start(world, held, detach=True), "@final Idle now."]
        await codex.submit("Ask twice more.")
        await codex.shows("Idle now")
        started = model.requests[-1].outputs
        assert all("you will be woken" in each and "mcp-agents watch" in each for each in started)
        unread = [re.search(r'"jobId":"([\w-]+)"', each)[1] for each in started]
        assert wakings(world) == []
        world.anthropic.gate.set()
        await codex.until(lambda screen: len(wakings(world)) == 2)
        await until(lambda: not world.processes("commands.owner"))

        for name in skills.NAMES:
            model.script += [f"@final Following {name}."]
            await codex.submit(f"$mcp-agents-{name} with care")
            await codex.shows(f"Following {name}")
            assert skills.text_of(name).split("\n\n")[1] in model.requests[-1].prompt
        assert sorted(wakings(world)) == sorted(map(line_for, unread))
        assert "mcp-agents-review" not in world.anthropic.requests[0].everything

        world.env["ANTHROPIC_API_KEY"] = "a-new-key"
        report = (await world.run("mcp-agents", "setup", "codex")).stdout
        assert "for ANTHROPIC_API_KEY; run `codex app-server daemon restart`" in report
        checks = json.loads((await world.run("mcp-agents", "doctor", "--json")).stdout)["checks"]
        (daemon,) = [check for check in checks if check["check"] == "codex daemon"]
        assert daemon["status"] == "warn" and daemon["detail"].endswith("for ANTHROPIC_API_KEY")
        assert "a-new-key" not in f"{report}{checks}"
