"""Seeded runs of random work and random faults on the real CLIs, checked against the promises.

    python -m tests.chaos.storm RUNS [FIRST_SEED]

A seed fixes what is done and roughly when. The scheduler has its own say, so a failure may need
a few tries to repeat.
"""

import os
import random
import resource
import signal
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import psutil
import trio

from tests.support.client import RpcError
from tests.support.daemon import open_daemon
from tests.support.scripted_anthropic import directive
from tests.support.world import OLD_CODEX, installed, open_world

DEADLINE = 4  # the bridge's --timeout: all that ends work whose model hangs
PATIENCE = 60  # for a call to end, however loaded the machine
PADDING = 40_000  # so that one answer fills a pipe
LOST = (EOFError, trio.BrokenResourceError, trio.ClosedResourceError, OSError)


@dataclass
class Work:
    token: str
    script: str
    thread: str | None = None
    job: str | None = None
    seen_completed: bool = False

    @property
    def answer(self):
        return f"{self.token}-answer" + "." * PADDING

    def prompt(self, provider, project):
        command = f"echo ran >> {project}/{self.token}.log; (setsid sleep 300 &); sleep 0.4"
        steps = {
            "answer": [],
            "command": [(f"@shell {command}", {"tool": "Bash", "input": {"command": command}})],
            "hang": [("@hang", {"hang": True})],
            "error": [("@http 400", {"status": 400})],
        }[self.script] + [(f"@final {self.answer}", {"text": self.answer})]
        codex, claude = zip(*steps, strict=True)
        script = "\n".join(codex) if provider == "codex" else directive(*claude)
        return f"{self.token}-prompt\n{script}"


class Storm:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.provider = self.random.choice(["codex", "codex", "claude"])
        self.transport = self.random.choice(["stdio", "stdio", "http"])
        self.era = self.random.choice(["modern", "legacy"])
        if self.provider == "codex" and self.random.random() < 0.2:
            world.link("codex", installed(OLD_CODEX))
        self.works, self.faults, self.outcomes = [], [], Counter()
        self.cancelled = {}  # request id: how many frames had come when the bridge had the cancel
        self.cut_off = False
        self.under_way = trio.Event()

    @asynccontextmanager
    async def connect(self, transport, *flags):
        flags = ("--provider", self.provider, "--codex_cancel_grace", 1, *flags)
        if transport == "stdio":
            async with self.world.bridge(*flags, era=self.era) as client:
                yield client
        else:
            async with (
                open_daemon(self.world, *flags) as daemon,
                daemon.client(era=self.era) as client,
            ):
                yield client

    async def tool(self, suffix, **arguments):
        return self.note(await self.client.attempt(self.provider + suffix, **arguments))

    def note(self, result):
        code = (result.data or {}).get("code")
        assert code not in ("internal_error", f"{self.provider}_job_failed"), result
        assert code or not result.is_error, result
        return result

    # Work.

    async def do(self, work, chance):
        how = chance.choice(["blocking", "blocking", "job", "job", "detached"])
        meddling = chance.choice([None, None, "cancel", "steer"])
        sandbox = chance.choice(["workspace-write", "danger-full-access"])
        prompt = work.prompt(self.provider, self.world.project)
        arguments = {"prompt": prompt, "cwd": self.world.project, "sandbox": sandbox}
        await trio.sleep(chance.uniform(0, 0.5))
        self.under_way.set()
        try:
            with trio.fail_after(PATIENCE):
                if how == "blocking":
                    end = await self.block(work, arguments, meddling, chance.uniform(0, 1.5))
                else:
                    arguments["detach"] = how == "detached"
                    end = await self.follow(work, arguments, meddling, chance.uniform(0, 1))
        except (*LOST, RpcError) as error:
            if not self.cut_off or (isinstance(error, RpcError) and error.code != -32000):
                raise
            end = {"code": "connection lost"}
        work.thread = end.get("threadId", work.thread)
        self.outcomes[end.get("code", "completed")] += 1

    async def block(self, work, arguments, meddling, delay):
        call = await self.client.begin_call(self.provider, **arguments)
        with trio.move_on_after(delay if meddling == "cancel" else PATIENCE):
            result = self.note(await self.client.finish_call(call))
            assert result.is_error or result.text == work.answer
            return result.data
        await self.client.cancel(call)
        await self.client.call("ping")
        if self.transport == "stdio":  # where frames keep their order
            self.cancelled[call] = len(self.client.frames)
        return {"code": "cancelled by the client"}

    async def follow(self, work, arguments, meddling, delay):
        job = await self.tool(
            "-start" if self.provider == "codex" else "-thread-start", **arguments
        )
        work.job, work.thread = job.data.get("jobId"), job.data.get("threadId")
        if job.is_error:
            return job.data
        await trio.sleep(delay)
        if meddling == "cancel":
            await self.tool("-cancel", jobId=work.job)
        elif meddling == "steer" and work.thread:
            work.script = "steered"
            await self.tool("-steer", threadId=work.thread, prompt="Hurry up.")
        if (waited := await self.tool("-wait", jobIds=[work.job])).is_error:
            return waited.data
        (entry,) = waited["jobs"]
        unsaved = "will not outlive" in str(entry.get("warnings"))
        work.seen_completed = entry["state"] == "completed" and not unsaved
        return entry

    # Faults.

    def pick(self, kind):
        """A keeper, or a process of an agent's own."""
        keepers = self.world.processes("keeper.py")
        found = keepers if kind == "keeper" else []
        for keeper in keepers if kind == "child" else ():
            with suppress(psutil.Error):
                found += [
                    each
                    for each in keeper.children(True)
                    if each.name() in ("codex", "claude", "node")
                ]
        return self.random.choice(found) if found else None

    async def strike(self, fault, delay):
        await self.under_way.wait()
        await trio.sleep(delay)
        action, _, target = fault.partition(" ")
        pause, bridge = self.random.uniform(0.2, 1.5), self.client.process
        with suppress(psutil.Error, ProcessLookupError, FileNotFoundError, BrokenPipeError):
            victim = (
                self.pick(target) if target in ("child", "keeper") else psutil.Process(bridge.pid)
            )
            if not victim:
                return
            self.faults.append(fault)
            if target == "client":
                await self.strike_client(action, pause)
            elif action in ("SIGKILL", "SIGTERM"):
                self.cut_off |= target == "bridge"
                victim.send_signal(getattr(signal, action))
            elif action == "SIGSTOP":  # Only the bridge is woken: the others are its problem.
                victim.suspend()
                if target == "bridge":
                    await trio.sleep(pause)
                    victim.resume()
                elif target == "keeper" and "SIGKILL bridge" in self.faults:
                    await trio.sleep(pause)  # Stopped after its bridge's death, it has nobody left.
                    victim.resume()
            elif action == "unwritable":
                await self.fill_disk(victim, pause)
            else:
                self.interject(victim, b"garbage \xff\n" if action == "garbage" else b'{"half":"li')

    async def strike_client(self, action, pause):
        if action == "SIGSTOP":  # To the bridge, that is a client which does not read.
            async with self.client.reading:
                await trio.sleep(pause)
        elif self.transport == "http":
            self.cut_off = True
            for request_id in list(self.client._posts):
                self.client.disconnect(request_id)
        else:  # And a killed client is three closed pipes.
            names = ("stdin", "stdout", "stderr") if action == "SIGKILL" else (action[7:],)
            self.cut_off |= names != ("stderr",)
            for name in names:
                await getattr(self.client.process, name).aclose()

    async def fill_disk(self, bridge, pause):
        """File modes do not stop root, but a limit on file size does."""
        unlimited = resource.RLIM_INFINITY
        bridge.rlimit(psutil.RLIMIT_FSIZE, (0, unlimited))
        await trio.sleep(pause)
        for process in [bridge, *self.world.processes(), *self.world.processes()]:
            with suppress(psutil.Error):
                process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))

    def interject(self, child, data):
        if os.readlink(output := f"/proc/{child.pid}/fd/1").startswith("pipe:"):
            with (
                suppress(OSError),
                open(os.open(output, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe,
            ):
                pipe.write(data)

    # The promises.

    def check_answers(self):
        frames = self.client.frames
        answers = Counter(frame["id"] for frame in frames if "method" not in frame)
        assert all(count == 1 for count in answers.values()), "a request was answered twice"
        for call, position in self.cancelled.items():
            late = [frame for frame in frames[position:] if frame.get("id") == call]
            assert not late, "a request was answered after its cancel"
        assert "Traceback" not in self.client.stderr, self.client.stderr

    def check_nothing_twice(self):
        for work in self.works:
            mark, log = f"{work.token}-prompt", self.world.project / f"{work.token}.log"
            assert not log.exists() or log.read_text().count("ran") <= 1, f"{work} ran twice"
            # Claude repeats a refused request by itself, so there it is sessions that count.
            first = [r for r in self.world.openai.requests if mark in r.prompt and not r.outputs]
            asked = [r for r in self.world.anthropic.requests if mark in str(r.user_texts)]
            sessions = {request.headers["x-claude-code-session-id"] for request in asked}
            repeats = max((str(request.user_texts).count(mark) for request in asked), default=0)
            assert max(len(first), len(sessions), repeats) <= 1, f"{work} was sent twice"

    async def check_what_is_left(self):
        with trio.fail_after(PATIENCE):
            rows = (await self.client.call(f"{self.provider}-jobs"))["jobs"]
            if rows:  # Detached ones may still be running.
                ids = [row["jobId"] for row in rows]
                rows = (await self.client.call(f"{self.provider}-wait", jobIds=ids))["jobs"]
            states = {row["jobId"]: row["state"] for row in rows}
            assert set(states.values()) <= {"completed", "failed", "canceled"}
            for work in self.works:
                if work.seen_completed or states.get(work.job) == "completed":
                    page = await self.client.call(f"{self.provider}-result", jobId=work.job)
                    whole = page["endOffset"] == len(work.answer) and work.answer.startswith(
                        page.text
                    )
                    assert whole or work.script == "steered", f"{work} lost its result"
            threads = {each.get("threadId") for each in rows} | {work.thread for work in self.works}
            async with trio.open_nursery() as nursery:
                for thread in threads - {None}:
                    nursery.start_soon(self.check_lease, thread)

    async def check_lease(self, thread):
        prompt = "Again. " + directive({"text": "OK"})
        reply = await self.tool("-reply", threadId=thread, prompt=prompt)
        # A thread that was killed before its first write does not exist.
        unborn = ("codex_app_server_error", "claude_thread_not_found")
        assert not reply.is_error or reply["code"] in unborn, reply

    async def run(self):
        chance = self.random
        async with self.connect(self.transport, "--timeout", DEADLINE) as self.client:
            await self.client.call("ping")
            async with trio.open_nursery() as nursery:
                for number in range(chance.randint(1, 3)):
                    script = chance.choices(["answer", "command", "hang", "error"], [3, 5, 1, 1])[0]
                    self.works.append(work := Work(f"work{number}", script))
                    nursery.start_soon(self.do, work, random.Random(chance.random()))
                for fault in chance.sample(FAULTS, chance.randint(1, 2)):
                    nursery.start_soon(self.strike, fault, chance.uniform(0.1, 1.8))
            self.check_answers()
            if not self.cut_off:
                await self.client.call("ping")
        async with self.connect("stdio") as self.client:
            await self.check_what_is_left()
        self.check_nothing_twice()


FAULTS = [
    *(
        f"{name} {target}"
        for name in ("SIGKILL", "SIGSTOP")
        for target in ("child", "keeper", "bridge", "client")
    ),
    *(f"closed_{pipe} client" for pipe in ("stdin", "stdout", "stderr")),
    "SIGTERM bridge",
    "garbage child",
    "half-line child",
    "unwritable state",
]


def run(seed):
    """Raises if a promise was broken. The world itself checks that no process survives."""
    with open_world() as world:
        storm = Storm(world, seed)
        try:
            trio.run(storm.run)
        finally:
            if error := sys.exception():
                error.add_note(f"seed {seed}: {storm.provider}, {storm.transport}, {storm.faults}")
    return Counter(storm.faults), storm.outcomes


def attempt(seed):
    try:
        return run(seed)
    except Exception:
        print(f"\nSeed {seed} broke a promise:\n{traceback.format_exc()[-7000:]}", flush=True)
        return Counter(), Counter(["BROKEN PROMISE"])


def main(runs, first=0):
    faults, outcomes = Counter(), Counter()
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count() + 1))) as pool:
        for done, (struck, ended) in enumerate(pool.map(attempt, range(first, first + runs)), 1):
            faults, outcomes = faults + struck, outcomes + ended
            if done % 50 == 0:
                print(f"{done} runs, {outcomes['BROKEN PROMISE']} broken", flush=True)
    print(f"Faults: {dict(faults.most_common())}\nOutcomes: {dict(outcomes.most_common())}")
    print(f"{runs} runs, {outcomes['BROKEN PROMISE']} with a broken promise")
    return bool(outcomes["BROKEN PROMISE"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
