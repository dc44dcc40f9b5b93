"""Each terminal command as a whole process, on a small and a ten times larger input."""

import json
from functools import partial
from typing import NamedTuple

from bench import servers
from bench.measure import figure, race
from bench.tools import SENTENCE, SIZES, writing
from mcp_agents.commands import COMMANDS
from tests.support.reviews import claude_finds, codex_finds

NOT_TIMED = {"resume"}  # It lasts until a person leaves the agent's interface.


class CommandRow(NamedTuple):
    command: str
    small: float
    large: float

    HEADINGS = ("Command", "ms", "10x input", "Ratio")

    def cells(self):
        growth = f"{self.large / self.small:.2f}"
        return f"`{self.command}`", figure(self.small), figure(self.large), growth


async def _tour(world, size, samples):
    async def command(name, *words, stdin=""):
        with samples.timing((name, size)):
            done = await world.run("mcp-agents", *name.split(), *words, stdin=stdin.encode())
        assert done.returncode == 0, done
        return done.stdout

    text = (SENTENCE * size)[:size]
    answered = json.loads(await command("run codex", "--json", stdin=f"@final {text}"))["jobId"]
    for name in ("wait", "result", "watch"):
        await command(name, answered)
    endless = await command("run codex --detach", stdin=f"{text}\n@hang")
    await command("ps")
    await command("cancel", endless.strip())

    options = "--sandbox=workspace-write", "--json", f"@shell {writing(text)}"
    job = json.loads(await command("run codex --worktree", *options))["jobId"]
    await command("worktrees")
    await command("diff", job)
    await command("apply", job)
    listing = await world.run("mcp-agents", "ps", "--all", "--json")
    applied = json.loads(listing.stdout)[-1]
    codex_finds(world)
    claude_finds(world)
    await command("review")
    await command("undo", applied["id"])
    await command("discard", job)
    for name in ("setup", "doctor", "http-auth-headers"):
        await command(name)


async def terminal(world):
    async with servers.daemon(world, "codex"):  # It makes the token for the request headers.
        got = await race(3, [partial(_tour, world, size) for size in SIZES])
    names = dict.fromkeys(name for name, _ in got)
    missing = COMMANDS.keys() - NOT_TIMED - {name.split()[0] for name in names}
    assert not missing, f"not timed: {missing}"
    for name in names:
        yield CommandRow(name, *(got[name, size] for size in SIZES))
