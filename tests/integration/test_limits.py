"""Every stated limit is a typed refusal of one call, in a bridge that has 1 GiB of memory."""

import resource

import pytest
import trio

from tests.support import faulty_codex
from tests.support.client import RpcError
from tests.support.codex import ask
from tests.support.daemon import open_daemon
from tests.support.world import until

GIB = 1 << 30
pytestmark = pytest.mark.linux


def cap(process):
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.prlimit(process.pid, resource.RLIMIT_AS, (GIB, hard))


async def test_stdio_limits(world):
    answer = '"item/completed","params":{"item":{"type":"agentMessage"'
    faulty_codex.install(world)
    async with world.bridge() as bridge:
        await bridge.call("codex", **ask(world))  # Codex starts first, and so is not capped.
        cap(bridge.process)

        await bridge.write(b'{"jsonrpc":"2.0","id":"huge","method":"tools/call","params":"')
        for _ in range(80):  # more than it may hold
            await bridge.write(b"x" * (16 << 20))
        await bridge.write(b'"}\n')
        with pytest.raises(RpcError, match="larger than 10 MiB"):
            await bridge.finish("huge")
        with pytest.raises(RpcError, match="at most 1048576 characters"):
            await bridge.call("codex", **ask(world, "x" * (9 << 20)))
        for size in (11 << 20, 63 << 20, 200 << 20):
            faulty_codex.install(world, {"on": answer, "pad": size})
            assert (await bridge.refusal("codex", **ask(world)))["code"] == "result_too_large"
        faulty_codex.install(world)

        for tool, count, total in (("codex-start", 8, 8), ("codex", 32, 40)):
            for _ in range(count):
                await bridge.begin_call(tool, **ask(world, "@hang"))
            while (await bridge.call("codex-peek"))["count"] < total:
                await trio.sleep(0.05)
            assert (await bridge.refusal(tool, **ask(world)))["code"] == "capacity_exceeded"
        await until(lambda: "@hang" in world.openai.requests[-1].prompt)
        assert (await bridge.call("codex-peek"))["count"] == 40


async def test_an_http_body_past_the_limit(world):
    async with open_daemon(world) as daemon, daemon.client() as client:
        cap(daemon.process)
        assert (await daemon.fetch(b" " * (11 << 20))).status == 413
        assert (await client.call("ping", padding="x" * (9 << 20))).text == "pong"
