"""However a turn ends, none of its processes is left, and those of other turns live.

The turns have full access, because on Linux a sandbox's PID namespace would do the work for us.
"""

import psutil
import pytest

from tests.support.codex import commands, native_servers, running
from tests.support.processes import daemon, redis, redis_servers
from tests.support.scripted_anthropic import DONE, bash, directive
from tests.support.world import kill_all, until

pytestmark = pytest.mark.usefixtures("process_model")
FULL_ACCESS = ("--max-sandbox", "danger-full-access")
# Our stand-in for macOS has no kqueue, so a shell must live until the keeper has next looked.
SEEN = "sleep 0.3"


@pytest.fixture(params=["codex", "claude"])
def agent(request):
    return request.param


async def begin(world, bridge, agent, command):
    script = f"@shell {command}" if agent == "codex" else directive(bash(command), DONE)
    arguments = {"prompt": script, "cwd": world.project, "sandbox": "danger-full-access"}
    return await bridge.begin_call(agent, **arguments)


async def nothing_is_left(world):
    await until(lambda: not world.processes("sleep 30") + world.processes("left-behind"), 10)


async def test_nothing_outlasts_its_turn_or_the_bridge(world, agent):
    async with world.bridge("--provider", agent, *FULL_ACCESS) as bridge:
        # The turn ends by itself, and has started a background command and a daemon.
        gate = "until [ -e gate ]; do sleep 0.05; done"
        command = f"{SEEN}; nohup sleep 301 >/dev/null 2>&1 & {daemon('left-behind')}; {gate}"
        call = await begin(world, bridge, agent, command)
        await running(world, "sleep 301")
        await until(lambda: [each for each in world.processes("left-behind") if is_daemon(each)])
        (world.project / "gate").touch()
        assert not (await bridge.finish_call(call)).is_error
        await nothing_is_left(world)

        # The call is cancelled in a foreground command.
        call = await begin(world, bridge, agent, "sleep 302")
        await running(world, "sleep 302")
        await bridge.cancel(call)
        await nothing_is_left(world)

        # The CLI is killed in a foreground command.
        call = await begin(world, bridge, agent, f"{SEEN}; sleep 303")
        await running(world, "sleep 303")
        kill_all(native_servers(world) if agent == "codex" else world.processes("--input-format"))
        assert (await bridge.finish_call(call))["code"] == f"{agent}_outcome_unknown"
        await nothing_is_left(world)

        # The client closes in a foreground command.
        await begin(world, bridge, agent, "sleep 304")
        await running(world, "sleep 304")
    assert world.survivors() == []

    async with world.bridge("--provider", agent, *FULL_ACCESS) as bridge:
        await begin(world, bridge, agent, "sleep 305")
        await running(world, "sleep 305")
        bridge.process.kill()
    assert world.survivors() == []


def is_daemon(process):
    try:
        return process.cmdline()[-1:] == ["left-behind"]
    except psutil.Error:
        return False


async def test_a_cancel_ends_a_retitled_daemon_and_spares_the_turn_beside_it(world):
    def command(name, seconds):
        return f"sh -c '{SEEN}; exec {redis(name)}'; sleep {seconds}"

    async with world.bridge(*FULL_ACCESS) as bridge:
        first = await begin(world, bridge, "codex", command("first", 301))
        await until(lambda: redis_servers(world, "first") and commands(world, "sleep 301"))
        second = await begin(world, bridge, "codex", command("second", 302))
        await until(lambda: redis_servers(world, "second") and commands(world, "sleep 302"))
        await bridge.cancel(first)
        await until(lambda: not redis_servers(world, "first") + commands(world, "sleep 301"), 10)
        assert redis_servers(world, "second") and commands(world, "sleep 302")
        await bridge.cancel(second)
        await until(lambda: not redis_servers(world) + commands(world, "sleep 302"), 10)
