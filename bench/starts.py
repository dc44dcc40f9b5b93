"""What a user waits for, and keeps in memory, when a client starts the bridge."""

import os
import uuid
from contextlib import AsyncExitStack
from functools import partial

from bench import servers
from bench.measure import Row, memory, race
from bench.servers import ERAS, PEERS, PROVIDERS
from mcp_agents import state
from mcp_agents.agents.codex.launch import INDEXED
from tests.support.codex import ask

STORED = 5000


async def launch(world):
    async def list_tools(name, era, samples):
        async with AsyncExitStack() as stack:
            with samples.timing((name, era)):
                client = await stack.enter_async_context(servers.launch(world, name, era=era))
                assert (await client.request("tools/list"))["tools"]
            samples[name].append(memory(client.process.pid))

    ours = [(name, era) for name in PROVIDERS for era in ERAS]
    peers = [(name, "legacy") for name in PEERS]  # Neither speaks the modern era.
    got = await race(21, [partial(list_tools, *each) for each in ours + peers])
    fastest, slower = sorted(peers, key=got.get)
    smallest, larger = sorted(PEERS, key=got.get)
    for name, era in ours:
        measure = f"Launch to `tools/list`: {name}, {era}"
        yield Row(measure, got[name, era], got[fastest], "ms", fastest[0], most=0.5)
    yield Row("The slowest of those", max(map(got.get, ours)), got[slower], "ms", slower[0])
    for name in PROVIDERS:
        yield Row(f"Memory, unused: {name}", got[name], got[smallest], "MiB", smallest, most=0.99)
    yield Row("The largest of those", max(map(got.get, PROVIDERS)), got[larger], "MiB", larger)


async def loaded(world):
    calls = {
        "codex": ("codex", ask(world)),
        "claude": ("claude", ask(world)),
        "gemini": ("gemini", {"prompt": "Hello"}),
    }
    for name, (tool, arguments) in calls.items():
        async with servers.launch(world, name) as bridge:
            for _ in range(3):
                await bridge.call(tool, **arguments)
            used = memory(bridge.process.pid)
        yield Row(f"Memory, loaded: {name}", used, 85, "MiB", "the limit", most=1)


async def _first_answer(world, project, samples):
    async with AsyncExitStack() as stack:
        with samples.timing(project):
            bridge = await stack.enter_async_context(servers.launch(world, "codex", cwd=project))
            await bridge.request("tools/list")
            assert (await bridge.call("codex", **ask(world, cwd=project))).text == "OK"


async def _crowd(world, project):
    """Copy one real thread many times, and have Codex index the copies."""
    async with servers.launch(world, "codex", cwd=project) as bridge:
        thread_id = (await bridge.call("codex", **ask(world, cwd=project)))["threadId"]
    (transcript,) = world.state.rglob(f"rollout-*{thread_id}.jsonl")
    (policy,) = world.state.rglob(f"{state.digest(thread_id)}.json")
    text, rules = transcript.read_text(), policy.read_text()
    for _ in range(STORED - 1):
        copy = thread_id[:19] + str(uuid.uuid4())[19:]
        name = transcript.name.replace(thread_id, copy)
        transcript.with_name(name).write_text(text.replace(thread_id, copy))
        policy.with_stem(state.digest(copy)).write_text(rules)
    (policy.parent.parent / "home" / INDEXED).unlink()
    async with servers.launch(world, "codex", cwd=project) as bridge:
        page = await bridge.call("codex-thread-list", limit=100)
        assert len(page["threads"]) == 100 and page["nextCursor"]
    os.sync()


async def stored(world):
    empty, crowded = world.project, world.root / "crowded"
    world.git("clone", "--quiet", empty, crowded)
    await _crowd(world, crowded)
    got = await race(9, [partial(_first_answer, world, each) for each in (empty, crowded)])
    measure = f"First answer with {STORED:,} stored threads"
    yield Row(measure, got[crowded], got[empty], "ms", "a new store", most=1.1)
