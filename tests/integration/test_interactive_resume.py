"""`mcp-agents resume` opens a thread in the agent's real interface."""

import pytest

from tests.support.agents import open_agent
from tests.support.codex import ask
from tests.support.interfaces import prepare_claude, prepare_codex
from tests.support.tmux import open_terminal


@pytest.mark.parametrize("provider", ["codex", "claude"])
async def test_a_person_takes_over_a_thread_and_gives_it_back(world, provider):
    {"codex": prepare_codex, "claude": prepare_claude}[provider](world)
    with open_agent(world, provider) as agent:
        async with world.bridge("--provider", provider) as bridge:
            task = ask(world, agent.prompt(answer="Tangerine"), "workspace-write")
            first = await bridge.call(provider, **task)
            again = {"threadId": first["threadId"], "prompt": agent.prompt(answer="Back")}

            async with open_terminal(world, "mcp-agents", "resume", first["jobId"][:8]) as terminal:
                await terminal.shows("[●•] Tangerine.* for agents")
                error = await bridge.refusal(f"{provider}-reply", **again)
                assert error["code"] == f"{provider}_thread_busy"
                await terminal.submit(agent.prompt("touch by-hand", answer="Quince"))
                await terminal.shows("[●•] Quince")
                await terminal.submit("/exit")
                assert await terminal.exit_status() == 0

            assert (await bridge.call(f"{provider}-reply", **again)).text == "Back"
        history = str(agent.model.requests[-1].body)
        assert "Tangerine" in history and "Quince" in history
        assert (world.project / "by-hand").exists()
