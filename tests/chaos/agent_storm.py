"""One storm on an agent's bridge, and the promises that it is checked against."""

from contextlib import asynccontextmanager

import trio

from tests.chaos import faults
from tests.chaos import work as working
from tests.chaos.base import Storm
from tests.chaos.work import ENDED, PATIENCE, SCRIPTS, Work
from tests.support.daemon import open_daemon
from tests.support.scripted_anthropic import directive
from tests.support.world import OLD_CODEX, installed

DEADLINE = 4  # The bridge's --timeout is all that ends work whose model hangs.
CLEAN_UP_SECONDS = 20


class AgentStorm(Storm):
    def __init__(self, world, chance, provider):
        super().__init__(world, chance, provider)
        self.agent, self.is_legacy = provider.partition("-")[0], provider == "codex-legacy"
        if not self.is_legacy:
            self.transport = chance.choice(["stdio", "stdio", "http"])
        self.era = chance.choice(["modern", "legacy"])
        if self.is_legacy or (provider == "codex" and chance.random() < 0.2):
            world.link("codex", installed(OLD_CODEX))
        self.works, self.silent_peers = [], []

    @asynccontextmanager
    async def connect(self, transport, *flags, env=None):
        flags = ("--provider", self.provider, "--max-sandbox", "danger-full-access", *flags)
        if self.agent == "codex":
            flags += ("--codex_cancel_grace", 1)
        if transport == "stdio":
            async with self.world.bridge(*flags, era=self.era, env=env) as client:
                yield client
        else:
            async with (
                open_daemon(self.world, *flags, env=env) as daemon,
                daemon.client(era=self.era) as client,
            ):
                yield client

    async def tool(self, suffix, **arguments):
        result = await self.client.attempt(self.agent + suffix, **arguments)
        if not result.is_error and self.is_our_fault(result):
            # A status has only the code, and the job's result says what to do.
            self.note(await self.client.attempt(f"{self.agent}-result", jobId=result["jobId"]))
            return result
        return self.note(result)

    def is_our_fault(self, result):
        return (result.data or {}).get("code") in ("internal_error", f"{self.agent}_job_failed")

    def note(self, result):
        assert not self.is_our_fault(result) or "restart the client" in result.text, result
        assert (result.data or {}).get("code") or not result.is_error, result
        return result

    async def do(self, work, chance):
        end = await working.do(self, work, chance)
        work.thread = end.get("threadId", work.thread)
        self.outcomes[end.get("code", "completed")] += 1
        if not self.cut_off:
            with trio.move_on_after(CLEAN_UP_SECONDS):
                while work.processes(self.world):
                    await trio.sleep(0.1)
            assert not work.processes(self.world), f"{work} outlived its turn ({end.get('code')})"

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

    def check_logs(self):
        for log in self.world.state.glob("logs/*"):
            text = log.read_text()
            for work in self.works:
                assert work.token not in text, f"the log quotes {work}:\n{text}"

    async def check_what_is_left(self):
        with trio.fail_after(PATIENCE):
            if self.is_legacy:  # It has no listing.
                job_ids = [work.job for work in self.works if work.job]
            else:
                job_ids = [row["jobId"] for row in (await self.tool("-jobs"))["jobs"]]
            # Detached ones may still be running.
            rows = {job_id: await working.wait(self, job_id) for job_id in job_ids}
            assert self.is_legacy or {row["state"] for row in rows.values()} <= ENDED, rows
            for work in self.works:
                is_stored = rows.get(work.job, {}).get("state") == "completed"
                if is_stored or (work.seen_completed and not work.may_be_lost):
                    await self.check_result(work)
            threads = {row.get("threadId") for row in rows.values()}
            async with trio.open_nursery() as nursery:
                for thread in (threads | {work.thread for work in self.works}) - {None}:
                    nursery.start_soon(self.check_lease, thread)

    async def check_result(self, work):
        page = await self.client.call(f"{self.agent}-result", jobId=work.job)
        is_whole = page["endOffset"] == len(work.answer) and work.answer.startswith(page.text)
        assert is_whole or work.script == "steered", f"{work} lost its result"

    async def check_lease(self, thread):
        prompt = "Again. " + directive({"text": "OK"})
        reply = await self.tool("-reply", threadId=thread, prompt=prompt)
        if "deleted state" in self.faults or self.is_legacy:  # The thread may have gone for good.
            assert reply.data.get("code") != f"{self.agent}_thread_busy", reply
            return
        # A thread that was killed before its first write does not exist.
        unborn = ("codex_app_server_error", f"{self.agent}_thread_not_found")
        assert not reply.is_error or reply["code"] in unborn, reply

    async def run(self):
        chance, env = self.random, None
        chosen = chance.sample(faults.OF_PROCESSES + faults.OF_THE_MACHINE, chance.randint(1, 2))
        if "reinstalled cli" in chosen:
            faults.install_copy(self.world, self.agent, "first-install")
        if "moved package" in chosen:
            env = faults.copy_our_packages(self.world)
        async with self.connect(self.transport, "--timeout", DEADLINE, env=env) as self.client:
            await self.client.attempt("ping")
            async with trio.open_nursery() as nursery:
                for number in range(chance.randint(1, 3)):
                    (script,) = chance.choices(list(SCRIPTS), SCRIPTS.values())
                    if self.is_legacy and script == "costly schema":
                        script = "answer"
                    self.works.append(work := Work(f"work{number}", script))
                    nursery.start_soon(self.do, work, self.fork_chance())
                self.start_faults(nursery, chosen)
            self.check_answers()
            if not self.cut_off:
                await self.check_still_serving()
            for peer in self.silent_peers:
                peer.close()
        async with self.connect("stdio") as self.client:
            await self.check_what_is_left()
        self.check_nothing_twice()
        self.check_logs()

    async def check_still_serving(self):
        await self.client.request("tools/list")
        if self.faults in (["reinstalled cli"], ["deleted state"], ["silent peers"]):
            work = Work("afterwards", "command")
            prompt = work.prompt(self.agent, self.world.project)
            arguments = {"cwd": self.world.project, "sandbox": "workspace-write"}
            result = await self.tool("", prompt=prompt, **arguments)
            has_run = (self.world.project / "afterwards.log").exists()
            assert has_run or result.data.get("code") == f"{self.agent}_hard_timeout", result
