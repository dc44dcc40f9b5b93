"""The HTTP daemon under many clients, and after many calls."""

import re
import signal
import statistics
from contextlib import AsyncExitStack

import psutil
import trio

from bench import servers
from bench.measure import Row, Samples, memory
from bench.servers import ERAS, RELEASE
from tests.support.codex import ask, finish
from tests.support.world import until

CLIENTS, POLLS, POLL_MS = 200, 5, 2000
CALLS, CALLS_A_VISIT, WARMING_VISITS = 2000, 20, 40
# The installed command, except that it tells how many tasks it has when asked.
COUNTING = f"""#!{RELEASE / "python"}
import os, signal, sys, trio
from mcp_agents.cli import main

def count(*_):
    os.write(2, b"tasks=%d\\n" % trio.lowlevel.current_statistics().tasks_living)

signal.signal(signal.SIGUSR1, count)
sys.exit(main())
"""


async def polling(world):
    samples, peak = Samples(), 0

    async def poll(client, delay):
        await trio.sleep(delay)
        for _ in range(POLLS):
            with samples.timing("poll"):
                status = await client.call("codex-status", **unchanged, wait_ms=POLL_MS)
            assert status["cursor"] == unchanged["cursor"], "it returned before it was due"

    async with servers.daemon(world, "codex") as daemon, AsyncExitStack() as stack:
        opening = [daemon.client(era=ERAS[number % 2]) for number in range(CLIENTS)]
        clients = [await stack.enter_async_context(each) for each in opening]
        job = await clients[0].call("codex-start", **ask(world, "@hang"))
        await until(lambda: world.openai.requests)
        now = await clients[0].call("codex-status", jobId=job["jobId"], cursor=0, wait_ms=0)
        unchanged = {"jobId": job["jobId"], "cursor": now["cursor"]}
        async with trio.open_nursery() as nursery:
            for number, client in enumerate(clients):
                nursery.start_soon(poll, client, number / CLIENTS * POLL_MS / 1000)
            while nursery.child_tasks:
                peak = max(peak, memory(daemon.process.pid))
                await trio.sleep(0.5)
    late = statistics.quantiles(samples["poll"], n=100)[-1] - POLL_MS
    yield Row(f"{CLIENTS} HTTP clients: p99 past due", late, 100, "ms", "the limit", most=1)
    yield Row(f"{CLIENTS} HTTP clients: memory", peak, 120, "MiB", "the limit", most=1)


async def _visit(world, daemon, era):
    """A client connects, makes CALLS_A_VISIT calls, good and bad, and leaves."""
    async with daemon.client(era=era) as client:
        job = await client.call("codex-start", **ask(world))
        assert (await finish(client, job))["text"] == "OK"
        for _ in range(3):
            await client.call("codex-status", jobId=job["jobId"], cursor=0)
            await client.call("codex-result", jobId=job["jobId"])
            await client.call("codex-thread-read", threadId=job["threadId"])
            await client.call("codex-peek")
            await client.call("ping")
            await client.refusal("codex-status", jobId="unknown", cursor=0)


async def _at_rest(daemon):
    def counts():
        return re.findall(r"tasks=(\d+)\n", daemon.stderr)

    await trio.sleep(2)
    asked, pid = len(counts()), daemon.process.pid
    daemon.process.send_signal(signal.SIGUSR1)
    (tasks,) = await until(lambda: counts()[asked:])
    return memory(pid), int(tasks), psutil.Process(pid).num_fds()


async def soak(world):
    readings = []
    async with servers.daemon(world, "codex", world.script("counting", COUNTING)) as daemon:
        for visits in (WARMING_VISITS, CALLS // CALLS_A_VISIT):  # The first fill its job cache.
            for number in range(visits):
                await _visit(world, daemon, ERAS[number % 2])
            readings.append(await _at_rest(daemon))
    kinds = ("memory", "MiB", 1.02), ("tasks", "tasks", 1), ("descriptors", "open", 1)
    for (name, unit, most), before, after in zip(kinds, *readings, strict=True):
        yield Row(f"After {CALLS:,} HTTP calls: {name}", after, before, unit, "before", most)
