"""One storm on the browser's bridge. The lab itself checks that no lease is released twice."""

import trio

from tests.chaos import faults
from tests.chaos.base import Storm
from tests.chaos.work import LOST, PATIENCE
from tests.support.browser import open_lab
from tests.support.client import RpcError
from tests.support.world import until

FAULTS = [*faults.OF_PROCESSES, "SIGKILL browser", "SIGKILL browser", "SIGKILL all"]
# These may end chrome-devtools-mcp, and with it the bridge.
FATAL = {"SIGKILL child", "SIGKILL keeper"}


class BrowserStorm(Storm):
    async def visit(self, lab, number, chance):
        await trio.sleep(chance.uniform(0, 2))
        self.under_way.set()
        try:
            with trio.fail_after(PATIENCE):
                code = await self.navigate(f"{lab.url}/visit{number}", chance)
        except (*LOST, RpcError):
            if not (self.cut_off or FATAL.intersection(self.faults)):
                raise
            code = "connection lost"
        self.outcomes[code] += 1

    async def navigate(self, url, chance):
        request_id = await self.client.begin_call("navigate_page", url=url)
        with trio.move_on_after(chance.choice([chance.uniform(0, 1.5), PATIENCE, PATIENCE])):
            result = await self.client.finish_call(request_id)
            code = (result.data or {}).get("code")
            assert code != "internal_error", result
            return code or ("browser error" if result.is_error else "completed")
        await self.client.cancel(request_id)
        return "cancelled by the client"

    async def run(self):
        chance = self.random
        with open_lab(self.world) as lab:
            async with lab.bridge("--timeout", 28) as self.client:
                async with trio.open_nursery() as nursery:
                    for number in range(chance.randint(1, 3)):
                        nursery.start_soon(self.visit, lab, number, self.fork_chance())
                    self.start_faults(nursery, chance.sample(FAULTS, 1))
                self.check_answers()
            async with lab.bridge():  # It releases what was abandoned.
                await until(lambda: not list(self.world.state.glob("browser/leases/*")), PATIENCE)
            await until(lambda: not self.world.processes("chromium-lease-"), PATIENCE)
            assert len(lab.hits) == len(set(lab.hits)), f"a page was visited twice: {lab.hits}"
