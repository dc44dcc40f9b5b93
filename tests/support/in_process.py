"""The toy agent behind the real tools, engine and turns, with no process and so on any clock."""

from contextlib import asynccontextmanager

import pytest
import trio

from mcp_agents.agents import registry
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import Plan
from mcp_agents.jobs.runtime import open_runtime
from mcp_agents.mcp import providers
from mcp_agents.mcp.tool import Call
from mcp_agents.settings import Settings
from mcp_agents.turns.project import Root
from tests.support import toy_agent


class Bridge:
    def __init__(self, runtime):
        self.runtime, self.engine = runtime, runtime.engine
        self.cwd = str(runtime.project.root.path)
        self.tools = providers.load("toy").by_name

    async def reply(self, suffix, /, call=None, **arguments):
        tool = self.tools[f"toy-{suffix}".rstrip("-")]
        return await tool.run(self.runtime, tool.parse(arguments), call or Call(tool.name))

    async def tool(self, suffix, job=None, /, **arguments):
        arguments |= {"jobId": job.id} if job else {}
        return (await self.reply(suffix, **arguments)).data

    async def refusal(self, suffix, job=None, /, **arguments):
        with pytest.raises(ToolError) as raised:
            await self.tool(suffix, job, **arguments)
        return raised.value.payload()

    def ask(self, prompt, sandbox="read-only", **more):
        return {"prompt": prompt, "cwd": self.cwd, "sandbox": sandbox, **more}

    async def start(self, prompt, **more):
        return self.engine.get((await self.tool("start", **self.ask(prompt, **more)))["jobId"])

    async def start_work(self, work):
        return await self.engine.start(Plan(work=work, tool="toy-start", background=True))

    async def finish(self, job):
        (entry,) = (await self.tool("wait", jobIds=[job.id], wait_ms=7_200_000))["jobs"]
        return entry


def bridge_opener(tmp_path, monkeypatch):
    async def in_this_thread(function, *args, **options):  # The clock would jump past a thread.
        await trio.lowlevel.checkpoint()
        return function(*args)

    monkeypatch.setattr(trio.to_thread, "run_sync", in_this_thread)
    monkeypatch.setattr(registry, "AGENTS", toy_agent.ROW)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_STATE_HOME", "XDG_DATA_HOME", "MCP_AGENTS_DEPTH"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "project/.git/objects").mkdir(parents=True)

    @asynccontextmanager
    async def open_bridge(folder="project", *, is_boundary=False, detached=False, **settings):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        root, settings = Root(tmp_path / folder, is_boundary), Settings(provider="toy", **settings)
        async with open_runtime(settings, root, detached=detached) as runtime:
            yield Bridge(runtime)

    return open_bridge
