"""A program in a terminal of its own, which a test reads and types into as a person would."""

import re
import secrets
import shlex
from contextlib import asynccontextmanager

import trio

WAIT_SECONDS = 60


class Terminal:
    def __init__(self, world):
        self._world = world
        self._socket = world.root / f"tmux-{secrets.token_hex(3)}"

    async def tmux(self, *arguments):
        done = await self._world.run(
            "tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def screen(self):
        return await self.tmux("capture-pane", "-p", "-J")

    async def until(self, condition):
        """Return the first true value of `condition(screen)`."""
        screen = ""
        with trio.move_on_after(WAIT_SECONDS):
            while not (value := condition(screen := await self.screen())):
                await trio.sleep(0.1)
            return value
        raise AssertionError(f"the wait was in vain; the screen shows:\n{screen}")

    async def shows(self, pattern):
        """Wait for a match. A line break on the screen counts as a space."""
        return await self.until(lambda screen: re.search(pattern, " ".join(screen.split())))

    async def press(self, *keys):
        await self.tmux("send-keys", *keys)

    async def submit(self, text):
        """Both clients take an Enter that comes with the text for a part of a paste."""
        before = (await self.screen()).count(text.splitlines()[-1])
        await self.press("-l", "--", text)
        await self.until(lambda screen: screen.count(text.splitlines()[-1]) > before)
        await self.press("Enter")

    async def exit_status(self):
        return int((await self.shows(r"\[exit status (\d+)\]"))[1])


@asynccontextmanager
async def open_terminal(world, *argv):
    """Leaving the block closes the terminal, which hangs up on the program."""
    terminal = Terminal(world)
    script = f'{shlex.join(map(str, argv))}; echo "[exit status $?]"; exec cat'
    await terminal.tmux("new-session", "-d", "-x", "160", "-y", "60", "sh", "-c", script)
    try:
        yield terminal
    finally:
        with trio.CancelScope(shield=True):
            await terminal.tmux("kill-server")
