"""An agent in a page, to show that the bridge needs nothing but a driver and a registry row.

It obeys a prompt line by line: `say TEXT`, `write PATH TEXT`, `sleep SECONDS` (as a command),
`stall SECONDS` (in silence), `retry CAUSE`, `ask COMMAND`, `recall` and `answer TEXT`.
Run as a program, this is `mcp-agents` with that row added.
"""

import sys
import uuid
from contextlib import asynccontextmanager

import trio

from mcp_agents.agents import events, registry
from mcp_agents.agents.api import Agent, Answer, Capabilities, Driver, New, Resume
from mcp_agents.errors import ToolError

ROW = {"toy": "tests.support.toy_agent:DRIVER"}


class ToyThread:
    def __init__(self, terms, transcript, host):
        self.terms, self.transcript, self.host = terms, transcript, host

    async def run(self, prompt):
        emit, earlier = self.host.emit, self.transcript.read_text()
        emit(events.Configured(model="toy-1", effort="low", network=False))
        emit(events.Accepted())
        self.transcript.write_text(f"{earlier}{prompt.text}\n")
        answer = "OK"
        for verb, _, rest in (line.partition(" ") for line in prompt.text.splitlines()):
            if verb == "say":
                emit(events.Remark(rest))
            elif verb == "write" and self.terms.sandbox != "read-only":
                path, _, text = rest.partition(" ")
                (self.terms.cwd / path).write_text(f"{text}\n")
            elif verb == "sleep":
                emit(events.StepStarted("step", "running a command", f"sleep {rest}"))
                await trio.sleep(float(rest))
                emit(events.StepEnded("step"))
            elif verb == "stall":
                await trio.sleep(float(rest))
            elif verb == "retry":
                emit(events.Retrying(rest, "2030-01-01T00:00:00Z"))
            elif verb == "ask":
                asked = events.Interaction(kind="command_approval", subject=rest)
                answer = await self.host.ask(asked)
            elif verb in ("recall", "answer"):
                answer = rest or earlier
        return Answer(answer)

    async def steer(self, text):
        self.host.emit(events.Remark(f"heard {text}"))


class ToyAgent(Agent):
    def __init__(self, context):
        self.folder = context.state_dir

    @asynccontextmanager
    async def open_thread(self, terms, choice, origin, host):
        if choice.model == "missing":
            raise ToolError("toy_cli_unavailable", "there is no such model; choose another")
        thread_id = origin.thread_id if isinstance(origin, Resume) else str(uuid.uuid4())
        if not isinstance(origin, Resume):
            history = "" if origin == New() else (self.folder / origin.thread_id).read_text()
            (self.folder / thread_id).write_text(history)
            await host.bind(thread_id, choice)
        yield ToyThread(terms, self.folder / thread_id, host)


@asynccontextmanager
async def open_toy(context):
    yield ToyAgent(context)


ABLE = Capabilities(
    sandboxes=("read-only", "workspace-write", "danger-full-access"),
    resume=True,
    fork=True,
    steer=True,
    ask=True,
    schema=True,
)
DRIVER = Driver(
    name="toy", label="Toy", program="true", capabilities=ABLE, open=open_toy, status_interval=30
)

if __name__ == "__main__":
    registry.AGENTS.update(ROW)
    from mcp_agents import cli

    sys.exit(cli.main())
