"""The same turns through us and through the fastest peer, on the same real Codex."""

import time
from contextlib import AsyncExitStack
from functools import partial

import trio

from bench import servers
from bench.measure import Row, Samples, race
from bench.servers import FASTEST_PEER, RELEASE
from tests.support.codex import ask

SERVERS = "codex", FASTEST_PEER
REPLY_TOOLS = {"codex": "codex-reply", FASTEST_PEER: "codex_reply"}
PAUSE_SECONDS, LATE_REPLIES = 30, 7


class TimedList(list):
    """Stands in for a scripted model's list of requests, and knows when the last one came."""

    last = 0

    def append(self, request):
        self.last = time.perf_counter()
        super().append(request)


def _open(world, name):
    return servers.launch(world, name, era="legacy")  # The peer speaks no other era.


async def _new_thread(world, server, prompt="Hello", sandbox="read-only"):
    """The thread's id, which the peer tells only to the model."""
    assert "OK" in (await server.call("codex", **ask(world, prompt, sandbox))).text
    return world.openai.requests[-1].body["prompt_cache_key"]


async def _reply(server, name, thread_id):
    assert "OK" in (await server.call(REPLY_TOOLS[name], threadId=thread_id, prompt="More")).text


def _against_the_peer(measure, got, kind, most):
    return Row(measure, got[kind, "codex"], got[kind, FASTEST_PEER], "ms", FASTEST_PEER, most)


async def first(world):
    async def launch_and_ask(name, samples):
        start = time.perf_counter()
        async with _open(world, name) as server:
            await server.request("tools/list")
            await _new_thread(world, server)
            samples["answer", name].append(1000 * (time.perf_counter() - start))
        samples["prompt", name].append(1000 * (world.openai.requests.last - start))

    world.openai.requests = TimedList()
    got = await race(11, [partial(launch_and_ask, name) for name in SERVERS])
    yield _against_the_peer("Launch to the prompt reaching the model", got, "prompt", 2)
    yield _against_the_peer("Launch to the first answer", got, "answer", None)


async def warm(world):
    async def turns(name, samples):
        with samples.timing(("new", name)):
            thread_id = await _new_thread(world, opened[name])
        with samples.timing(("reply", name)):
            await _reply(opened[name], name, thread_id)
        with samples.timing(("write", name)):
            prompt = "@shell echo more >> README.md"
            await _new_thread(world, opened[name], prompt, "workspace-write")

    async with AsyncExitStack() as stack:
        opened = {name: await stack.enter_async_context(_open(world, name)) for name in SERVERS}
        got = await race(15, [partial(turns, name) for name in SERVERS])
    assert (world.project / "README.md").read_text().count("more") > len(SERVERS)
    yield _against_the_peer("A new read-only thread, warm", got, "new", 0.75)
    yield _against_the_peer("A reply at once", got, "reply", 0.5)
    yield _against_the_peer("A writable turn in a small repository", got, "write", 1)


async def late(world):
    async def reply(name, samples):
        with samples.timing(("late", name)):
            await _reply(opened[name], name, threads[name].pop())

    async with AsyncExitStack() as stack:
        opened = {name: await stack.enter_async_context(_open(world, name)) for name in SERVERS}
        # The peer goes first: its Codex fills the user's empty home, which would restart ours.
        threads = {
            name: [await _new_thread(world, opened[name]) for _ in range(LATE_REPLIES + 1)]
            for name in reversed(SERVERS)
        }
        await trio.sleep(PAUSE_SECONDS)
        got = await race(LATE_REPLIES, [partial(reply, name) for name in SERVERS])
    yield _against_the_peer(f"A reply after {PAUSE_SECONDS} s", got, "late", 0.5)


async def claude(world):
    async def through_the_bridge(samples):
        with samples.timing("bridge"):
            assert (await bridge.call("claude", **ask(world))).text == "ok"

    async def plain(samples):
        with samples.timing("plain"):
            assert (await world.run("claude", "-p", stdin=b"Hello")).stdout == "ok\n"

    async with servers.launch(world, "claude") as bridge:
        got = await race(15, [through_the_bridge, plain])
    yield Row("A Claude turn, warm", got["bridge"], got["plain"], "ms", "`claude -p`", 1.2)


async def _store_turns(world, count, lines):
    async with servers.launch(world, "codex") as bridge:
        for _ in range(count - 1):
            await bridge.call("codex", **ask(world))
        task = ask(world, f"@shell seq {lines} > numbers{lines}", "workspace-write")
        return (await bridge.call("codex", **task))["jobId"]


async def commands(world):
    """The second round has ten times as many stored jobs, and a diff ten times as long."""

    async def run(name, argv, samples: Samples):
        with samples.timing(name):
            done = await world.run(*argv)
        assert done.returncode == 0, done.stderr

    for added, jobs, lines in (5, 5, 1000), (45, 50, 10_000):
        job_id = await _store_turns(world, added, lines)
        timed = {"ps --all": ["ps", "--all"], "wait": ["wait", job_id], "diff": ["diff", job_id]}
        contenders = [partial(run, name, ["mcp-agents", *words]) for name, words in timed.items()]
        importing = [RELEASE / "python", "-c", "import mcp"]
        got = await race(9, [*contenders, partial(run, "import", importing)])
        for name in timed:
            measure = f"`mcp-agents {name}`, {jobs} jobs, {lines:,} lines"
            yield Row(measure, got[name], got["import"], "ms", "`import mcp`", 0.5)
