"""After `setup`, each real client completes a call to the other agent."""

import json

import pytest

from tests.support.daemon import open_daemon
from tests.support.first_calls import claude_asks_codex, codex_asks_claude
from tests.support.world import BRIDGE


@pytest.fixture
def elsewhere(world):
    """A project with an awkward name, a state directory that Codex does not pass on, no PWD."""
    world.project = world.project.rename(world.root / "my café 项目")
    world.env["XDG_STATE_HOME"] = str(world.root / "my state")


@pytest.mark.parametrize("scope", ["user", "project"])
async def test_over_stdio(world, elsewhere, scope):
    if scope == "project":  # what the user's answers to the clients' questions leave behind
        world.configure_codex(tables=f'[projects."{world.project}"]\ntrust_level = "trusted"')
        answers = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["codex"]}
        trusted = {"projects": {str(world.project): answers}}
        (world.home / ".claude.json").write_text(json.dumps(trusted))
    assert (await world.run(BRIDGE, "setup", "--scope", scope)).returncode == 0
    await claude_asks_codex(world)
    await codex_asks_claude(world)
    assert not world.state.exists()


async def test_through_daemons(world, elsewhere):
    async with open_daemon(world) as codex, open_daemon(world, "--provider", "claude") as claude:
        for client, daemon in (("claude", codex), ("codex", claude)):
            done = await world.run(BRIDGE, "setup", client, "--http-port", daemon.port)
            assert done.returncode == 0, done.stderr
        await claude_asks_codex(world)
        await codex_asks_claude(world)
        assert "App Server generation 1 ready" in codex.stderr
        assert "ready (provider: claude" in claude.stderr
        report = await world.run(BRIDGE, "doctor")
        assert report.returncode == 0, report.stdout
        assert f"the daemon on port {claude.port} answers" in report.stdout
        assert codex.token not in report.stdout
