"""Runs the official MCP conformance suite against the daemon: `make conformance`.

The suite cannot send a token, so a relay adds it. Scenarios that call tools by the suite's own
names get a provider that has them, behind the real transport and server.
"""

import sys
from dataclasses import replace
from functools import partial

import trio

from mcp_agents import cli
from mcp_agents.errors import ToolError
from mcp_agents.mcp import providers
from mcp_agents.mcp.providers import Anything
from mcp_agents.mcp.tool import Form, Reply, Tool
from supervisors import open_companions
from tests.support.daemon import ROOT, open_daemon
from tests.support.world import REPOSITORY, open_world

ANY_SERVER = (
    "server-initialize ping tools-list server-sse-multiple-streams dns-rebinding-protection"
)
WITH_FIXTURES = (
    "tools-call-simple-text tools-call-error tools-call-with-progress tools-call-elicitation"
)


async def simple_text(runtime, arguments, call):
    return Reply("This is a simple text response for testing.")


async def error_handling(runtime, arguments, call):
    raise ToolError("as_asked", "This tool intentionally returns an error for testing")


async def tool_with_progress(runtime, arguments, call):
    for step in ("begun", "half", "done"):
        await call.progress(step)
        await trio.sleep(0.05)
    return Reply("done")


async def elicitation(runtime, arguments, call):
    fields = {name: {"type": "string"} for name in ("username", "email")}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return Reply(f"User response: {await call.elicit(Form('Who are you?', schema))}")


def serve_fixtures():
    runs = (simple_text, error_handling, tool_with_progress, elicitation)
    tools = [Tool(f"test_{run.__name__}", "A fixture.", "reads", Anything, run) for run in runs]
    fixtures = replace(providers.load("gemini"), instructions="Fixtures.", tools=tools)
    providers.load = lambda name: fixtures
    cli.main()


async def relay(daemon, client):
    added = "".join(f"{name}: {daemon.headers()[name]}\r\n" for name in ("Authorization", ROOT))

    async def pipe(source, sink):
        try:
            async for chunk in source:
                await sink.send_all(
                    chunk.replace(b" HTTP/1.1\r\n", f" HTTP/1.1\r\n{added}".encode())
                )
        except trio.BrokenResourceError:
            pass
        nursery.cancel_scope.cancel()

    async with (await daemon.connect()).stream as server, trio.open_nursery() as nursery:
        nursery.start_soon(pipe, client, server)
        nursery.start_soon(pipe, server, client)


async def failures(world, suite, scenarios, provider, **options):
    failed = 0
    async with (
        open_daemon(world, "--provider", provider, **options) as daemon,
        open_companions() as nursery,
    ):
        serve = partial(trio.serve_tcp, partial(relay, daemon), 0, host="127.0.0.1")
        (listener,) = await nursery.start(serve)
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
        for scenario in scenarios.split():
            done = await world.run(suite, "server", "--url", url, "--scenario", scenario)
            summary = done.stdout.rpartition("Passed: ")[2].partition("\n")[0]
            print(f"{provider} {scenario}: {summary}")
            if done.returncode:
                print(done.stdout, done.stderr)
                failed += 1
    return failed


async def main(world, suite):
    failed = sum([await failures(world, suite, ANY_SERVER, each) for each in ("codex", "claude")])
    program = world.script(
        "fixtures",
        f"#!{sys.executable}\nimport sys; sys.path.insert(0, {str(REPOSITORY)!r})\n"
        "from tests.support.conformance import serve_fixtures; serve_fixtures()\n",
    )
    return failed + await failures(world, suite, WITH_FIXTURES, "gemini", program=program)


if __name__ == "__main__":
    with open_world() as world:  # The argument is the suite's program.
        sys.exit(trio.run(main, world, REPOSITORY / sys.argv[1]))
