"""A person in the real interactive Claude Code, which `setup` has given a bridge to Codex."""

import json
import re

import pytest

from mcp_agents.commands import skills
from tests.support.interfaces import accept_form, open_claude, prepare_claude
from tests.support.scripted_anthropic import call
from tests.support.tmux import open_terminal

UNTIL_GO = "\n".join(["@shell until [ -e go ]; do sleep 0.1; done"] * 3)  # Each waits for 30 s.


@pytest.fixture
def world(world):
    prepare_claude(world)
    return world


async def set_up(world, *flags):
    done = await world.run("mcp-agents", "setup", "--", *flags)
    assert done.returncode == 0, done.stderr


def start(world, prompt, **more):
    arguments = {"prompt": prompt, "cwd": world.project, "sandbox": "read-only", **more}
    return call("mcp__codex__codex-start", **arguments)


def task_of(request):
    return re.search(r"server-side task ([\w-]+)", request.tool_results[0])[1]


async def test_a_job_is_a_task_that_shows_its_phase_asks_the_person_and_wakes_the_model(world):
    await set_up(world, "--approval_policy", "on-request")
    model, outside = world.anthropic, world.home / "outside"
    prompt = (
        f"@say Looking.\n{UNTIL_GO}\n@escalate touch {outside}\n@patch new.txt A new line\n"
        "@final The answer is 42."
    )
    async with open_claude(world) as claude:
        model.play(start(world, prompt), {"text": "Idle now."}, {"text": "Woken."})
        await claude.submit("Ask Codex.")
        await claude.shows("Idle now.*1 MCP task")
        await claude.submit("/tasks")
        await claude.shows(r'running command \d; last said "Looking." \(mcp-agents watch \w{8}\)')
        await claude.press("Space")
        (world.project / "go").touch()

        await claude.shows(f"run this outside the sandbox: .*touch {outside}.*reason: Scripted")
        await accept_form(claude)
        await claude.shows(r"edit outside the sandbox: \S+/new.txt \+A new line")
        job = (await claude.shows(r"all of it with: mcp-agents watch (\w{8})"))[1]
        async with open_terminal(world, "mcp-agents", "watch", job) as watch:
            await watch.shows(r"new.txt \+A new line")
        await accept_form(claude)
        await claude.shows("Woken")
        assert outside.exists() and len(model.requests) == 3
        assert "The answer is 42." in model.requests[2].user_texts[-1]
        assert "mcp-agents-review" not in str(world.openai.requests[0].body)

        for name in skills.NAMES:
            model.play({"text": f"Following {name}."})
            await claude.submit(f"/mcp-agents-{name} with care")
            await claude.shows(f"Following {name}")
            sent = model.requests[0].user_texts[-1]
            assert skills.text_of(name).split("\n\n")[1] in sent and "with care" in sent


async def test_tasks_can_be_stopped_and_are_answered_after_a_restart(world):
    await set_up(world)
    model = world.anthropic
    async with open_claude(world) as claude:
        model.play(start(world, "@hang"), {"text": "One runs."})
        await claude.submit("Start one.")
        await claude.shows("One runs.*1 MCP task")
        await claude.submit("/tasks")
        await claude.shows("x to stop")
        await claude.press("x")
        await claude.shows("No tasks currently running")
        await claude.press("Escape")
        await claude.shows("manual mode on")
        ended = await world.run("mcp-agents", "wait", "--json", task_of(model.requests[1]))
        assert json.loads(ended.stdout)["jobs"][0]["state"] == "canceled"

        detached = start(world, f"{UNTIL_GO}\n@final Done alone.", detach=True)
        model.play(detached, start(world, "@hang"), {"text": "Two run."})
        await claude.submit("Start two.")
        await claude.shows("Two run.*2 MCP tasks")
        await claude.submit("/exit")
        await claude.shows("Exit and stop tasks")
        await claude.press("Enter")
        assert await claude.exit_status() == 0

    model.play({"text": "Heard."})
    (world.project / "go").touch()
    async with open_claude(world, "--continue") as claude:

        def has_heard(screen):
            sent = "".join(request.everything for request in model.requests[-1:])
            return (
                "Done alone." in sent.split("Two run.")[-1] and "Task cancelled: the work" in sent
            )

        await claude.until(has_heard)
