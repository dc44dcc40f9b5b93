"""The real interactive Claude Code and Codex, past their first-run questions, in a terminal."""

import json
from contextlib import asynccontextmanager

from tests.support.tmux import open_terminal
from tests.support.world import kill_all

TITLE_REQUEST = "Generate a concise, single-line task title"


def update_json(path, **values):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def prepare_claude(world):
    """The interface also asks the model for a title. That request is kept out of the script."""
    world.env["XDG_RUNTIME_DIR"] = str(world.root / "tmp")  # Its inbox socket goes there.
    update_json(
        world.home / ".claude.json",
        hasCompletedOnboarding=True,
        customApiKeyResponses={"approved": [world.env["ANTHROPIC_API_KEY"]]},
        projects={str(world.project): {"hasTrustDialogAccepted": True}},
    )
    scripted = world.anthropic.next_step
    world.anthropic.next_step = lambda asked: scripted(asked) if asked.tools else {"text": "Title"}


@asynccontextmanager
async def open_claude(world, *arguments):
    """It asks before no call of the bridge's tools."""
    flags = ["--permission-mode", "default", "--allowedTools", "mcp__codex"]
    async with open_terminal(world, "claude", *arguments, *flags) as terminal:
        await terminal.shows("manual mode on")
        yield terminal


async def accept_form(claude):
    """Choose the first decision, and send the form."""
    steps = [("Right", "◯ accept"), ("Space", "▸ accept"), ("Enter", "❯ Accept")]  # noqa: RUF001
    for key, outcome in steps:
        await claude.press(key)
        await claude.shows(outcome)
    await claude.press("Enter")


def prepare_codex(world):
    """Without `disable_paste_burst`, an Enter that soon follows the text would be a line break."""
    trusted = f'[projects."{world.project}"]\ntrust_level = "trusted"'
    world.configure_codex(top="disable_paste_burst = true", tables=trusted)
    scripted = world.openai.plan

    def plan(request):
        return [("final", "Title")] if TITLE_REQUEST in str(request.body) else scripted(request)

    world.openai.plan = plan


@asynccontextmanager
async def open_codex(world, *arguments):
    try:
        async with open_terminal(world, "codex", *arguments) as terminal:
            await terminal.shows("for shortcuts")
            yield terminal
    finally:
        # `codex app-server daemon stop` may take a minute, and leaves the daemon's updater.
        kill_all(world.processes("packages/app-server-daemon"))
        for link in world.codex_home.glob("app-server-*/*.sock"):  # The sockets are in /tmp.
            link.resolve().unlink(missing_ok=True)
