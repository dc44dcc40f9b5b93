"""What a turn costs on a bridge that is already running."""

import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import trio

from bench import servers
from bench.measure import MIB, Row, Samples, memory, race
from supervisors import open_companions
from tests.support.codex import ask, finish, running
from tests.support.scripted_anthropic import bash, directive
from tests.support.world import until

FLOOD = Path(__file__).with_name("flood.py")
EVENTS, FILES = 2_000_000, 50_000
PHRASE = 'A "quoted" déjà vu: 好的, fine.'
ENDLESS = "tail -f /dev/null"


def _stand_in(world, name):
    world.script(name, f"#!{sys.executable} -IS\n{FLOOD.read_text()}")


async def events(world):
    async def flood(bridge, tool, count, samples):
        async def watch():
            while True:
                sizes.append(memory(bridge.process.pid))
                await trio.sleep(0.1)

        sizes = []
        async with open_companions() as nursery:
            nursery.start_soon(watch)
            with samples.timing(count):
                answer = await bridge.call(tool, **ask(world, str(count)))
        assert answer.text == str(count)
        samples["peak", count].append(max(sizes))

    for name in ("codex", "claude"):
        _stand_in(world, name)
        async with servers.launch(world, name) as bridge:
            few = await race(1, [partial(flood, bridge, name, EVENTS // 10)])
            many = await race(3, [partial(flood, bridge, name, EVENTS)])
        rate = 1000 * EVENTS / many[EVENTS]
        yield Row(f"Child events: {name}", rate, 500_000, "a second", "the goal", least=1)
        peaks = many["peak", EVENTS], few["peak", EVENTS // 10]
        yield Row(f"Memory at {EVENTS:,} events: {name}", *peaks, "MiB", "a tenth as many", 1.05)


async def large(world):
    """Real Codex is itself slower than linear, so the bridge's own share needs the stand-in."""
    whole = 9 * MIB // len(PHRASE.encode())
    counts = 1, whole // 4, whole

    async def paged(count, samples):
        with samples.timing(("paged", count)):
            job = await bridge.call("codex-start", **ask(world, f"@repeat {count} {PHRASE}"))
            pages = [await finish(bridge, job)]
            while not pages[-1]["done"]:
                where = {"jobId": job["jobId"], "offset": pages[-1]["nextOffset"]}
                pages.append(await bridge.call("codex-result", **where))
        assert "".join(page["text"] for page in pages) == PHRASE * count
        bridge.frames.clear()

    def row(label, got, way, most=1.25):
        fixed, quarter, full = (got[way, count] for count in counts)
        linear = fixed + 4 * (quarter - fixed)
        return Row(f"A 9 MiB answer: {label}", full, linear, "ms", "linear from 2.25 MiB", most)

    async with servers.launch(world, "codex") as bridge:
        once = Samples()  # These take too long to repeat.
        for count in (1, *counts):
            await paged(count, once)
    real = {name: values[-1] for name, values in once.items()}
    _stand_in(world, "codex")
    async with servers.launch(world, "codex") as bridge:
        got = await race(5, [partial(paged, count) for count in counts])
    yield row("stand-in, paged", got, "paged")
    yield row("real Codex, paged", real, "paged", most=None)


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


async def cancel(world):
    async def stop(bridge, name, prompt, samples):
        server = psutil.Process(bridge.process.pid)
        resident = set(server.children(recursive=True))
        call = await bridge.begin_call(name, **ask(world, prompt, "workspace-write"))
        await running(world, ENDLESS)
        await trio.sleep(0.1)
        doomed = set(server.children(recursive=True)) - resident
        with samples.timing(name), trio.fail_after(30):
            await bridge.cancel(call)
            while any(map(_alive, doomed)):
                await trio.sleep(0.002)

    for name, prompt in ("codex", f"@shell {ENDLESS}"), ("claude", directive(bash(ENDLESS))):
        async with servers.launch(world, name) as bridge:
            await bridge.call(name, **ask(world))  # Codex's App Server is meant to stay.
            got = await race(5, [partial(stop, bridge, name, prompt)])
        yield Row(f"Cancel to last process gone: {name}", got[name], 250, "ms", "the limit", most=1)


async def detach(world):
    async def job(bridge, name, tool, detached, samples):
        with samples.timing(detached):
            started = await bridge.call(tool, **ask(world, detach=detached))
            (entry,) = (await bridge.call(f"{name}-wait", jobIds=[started["jobId"]]))["jobs"]
        assert entry["state"] == "completed", entry
        await until(lambda: not world.processes("commands.owner"))

    for name, tool in ("codex", "codex-start"), ("claude", "claude-thread-start"):
        async with servers.launch(world, name) as bridge:
            got = await race(5, [partial(job, bridge, name, tool, each) for each in (True, False)])
        yield Row(f"A job with `detach`: {name}", got[True], got[False], "ms", "without it")


async def changes(world):
    """A read-only turn takes no snapshot, so all that a writable one adds is put down to that."""
    repository = world.project
    for number in range(FILES):
        file = repository / f"package{number // 1000}/module{number // 25}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number % 100}\n")
    await trio.sleep(1)  # Git reads again every file that is as new as its index.
    world.git("add", ".")
    world.git("-c", "gc.auto=0", "commit", "--quiet", "--message=Grow")
    os.sync()

    async def turn(sandbox, samples):
        with samples.timing(sandbox):
            answer = await bridge.call("codex", **ask(world, "@shell echo >> README.md", sandbox))
        if sandbox == "workspace-write":
            edit = {"path": "README.md", "status": "modified", "added": 1, "removed": 0}
            assert answer["changedFiles"] == [edit], answer
            world.git("checkout", "--quiet", "README.md")

    async def status(samples):
        with samples.timing("status"):
            world.git("status")

    async with servers.launch(world, "codex") as bridge:
        got = await race(7, [partial(turn, "workspace-write"), partial(turn, "read-only"), status])
    measure = f"Snapshot and changes among {FILES:,} files"
    added = got["workspace-write"] - got["read-only"]
    yield Row(measure, added, got["status"], "ms", "one `git status`", most=3)


async def cost(world):
    def size(result):
        return len(json.dumps(result, separators=(",", ":"), ensure_ascii=False).encode())

    async with servers.launch(world, "codex") as bridge:
        catalog = await bridge.request("tools/list")
        jobs = [await bridge.call("codex-start", **ask(world, f"@final {n}")) for n in range(8)]
        left, calls = {job["jobId"]: str(n) for n, job in enumerate(jobs)}, 0
        while left and calls < len(jobs):
            calls += 1
            for entry in (await bridge.call("codex-wait", jobIds=list(left)))["jobs"]:
                if entry.get("text") == left[entry["jobId"]]:
                    del left[entry["jobId"]]
        job = await bridge.call("codex-start", **ask(world, f"@say {'Working. ' * 99}\n@hang"))
        status = await bridge.call("codex-status", jobId=job["jobId"], cursor=0, wait_ms=2000)
    yield Row("Codex `tools/list`", size(catalog), 20_000, "bytes", "the limit", most=1)
    yield Row("A running job's status", size(status.raw), 700, "bytes", "the limit", most=1)
    yield Row(f"Collecting {len(jobs)} jobs", calls, 1, "call", "the limit", most=1)
