"""`mcp-agents resume` opens a thread in the agent's real interface."""

import json

import pytest

from tests.support.agents import open_agent
from tests.support.interfaces import prepare_claude, prepare_codex
from tests.support.tmux import open_terminal


@pytest.mark.parametrize("provider", ["codex", "claude"])
async def test_a_person_takes_over_a_thread_and_gives_it_back(world, provider):
    {"codex": prepare_codex, "claude": prepare_claude}[provider](world)
    with open_agent(world, provider) as agent:
        run = ["mcp-agents", "run", provider, "--json"]
        first = json.loads((await world.run(*run, agent.prompt(answer="Tangerine"))).stdout)
        again = [*run, "--thread", first["threadId"], agent.prompt(answer="Back")]

        async with open_terminal(world, "mcp-agents", "resume", first["jobId"][:8]) as terminal:
            await terminal.shows("[●•] Tangerine.* for agents")
            assert json.loads((await world.run(*again)).stdout)["code"].endswith("thread_busy")
            await terminal.submit(agent.prompt(answer="Quince"))
            await terminal.shows("[●•] Quince")
            await terminal.submit("/exit")
            assert await terminal.exit_status() == 0

        assert json.loads((await world.run(*again)).stdout)["content"] == "Back"
        history = str(agent.model.requests[-1].body)
        assert "Tangerine" in history and "Quince" in history
