import os
import signal
import sys
import textwrap

import psutil
import pytest
import trio

from mcp_agents import state
from supervisors import OutputTooLarge, open_process_tree, run_process_tree
from tests.support.world import until

# A plain child, one that ignores TERM, one in its own session, and a daemon.
FAMILY = """
sleep 301 &
(trap '' TERM; exec sleep 302) &
setsid sleep 303 &
(setsid sleep 304 &)
wait
"""
OWNER = textwrap.dedent("""
    import sys, trio, pathlib, supervisors
    from mcp_agents import state

    async def main():
        supervisors.adopt_orphans()
        locks = [state.try_lock(pathlib.Path("lock"))]
        options = dict(grace=1, locks=locks, farewell=(["touch", "farewell"], 5))
        async with supervisors.open_process_tree(["sh", "-c", sys.argv[1]], **options) as tree:
            print(await tree.wait())

    trio.run(main)
""")


async def family_is_up(world):
    def sleepers():
        return [each for each in world.processes() if each.name() == "sleep"]

    await until(lambda: len(sleepers()) == 4)


async def test_leaving_the_block_ends_every_descendant(world):
    async with open_process_tree(["sh", "-c", FAMILY], env=world.env, grace=0.1):
        await family_is_up(world)
    assert world.processes() == []


async def test_a_leader_that_exits_takes_its_descendants_along(world):
    done = await run_process_tree(["sh", "-c", "setsid sleep 300 & echo hi; exit 3"], env=world.env)
    assert (done.returncode, done.stdout) == (3, b"hi\n")
    assert world.processes() == []


@pytest.mark.parametrize("stopped_keeper", [False, True])
async def test_a_killed_owner_leaves_nothing_and_its_lock_outlasts_it(world, stopped_keeper):
    argv = [sys.executable, "-c", OWNER, FAMILY]
    owner = await trio.lowlevel.open_process(argv, env=world.env, cwd=world.project)
    await family_is_up(world)
    if stopped_keeper:
        (keeper,) = psutil.Process(owner.pid).children()
        keeper.suspend()
        await until(lambda: keeper.status() == psutil.STATUS_STOPPED)
    owner.kill()
    await owner.wait()
    await until(lambda: not state.is_locked(world.project / "lock"))
    assert world.processes("sleep") == []
    assert (world.project / "farewell").exists()


async def test_the_owner_reaps_what_a_killed_keeper_leaves(world, nursery):
    async def kill_keeper():
        await family_is_up(world)
        world.processes("keeper.py")[0].kill()

    nursery.start_soon(kill_keeper)
    done = await world.run(sys.executable, "-c", OWNER, FAMILY)
    assert done.stdout == f"{-signal.SIGKILL}\n"
    assert world.processes() == []


async def test_a_lingering_tree_lives_until_after_its_farewell(world):
    argv = ["sh", "-c", "sleep 300 & echo $! > pid"]
    async with open_process_tree(argv, cwd=world.project, env=world.env, linger=True) as tree:
        assert await tree.wait() == 0
        await tree.set_farewell(["sh", "-c", "kill -0 $(cat pid) && touch alive"], 5)
    assert (world.project / "alive").exists()
    assert world.processes() == []


async def test_the_child_gets_exactly_the_environment_given():
    done = await run_process_tree(["/usr/bin/env"], env={"ONLY": "this"})
    assert done.stdout == b"ONLY=this\n"


@pytest.mark.parametrize(
    "options", [{"argv": ["no-such-program"]}, {"argv": ["true"], "cwd": "/no"}]
)
async def test_a_failed_start_is_an_os_error_and_leaks_no_descriptor(options):
    before = os.listdir("/dev/fd")
    with pytest.raises(FileNotFoundError):
        await run_process_tree(**options)
    assert len(os.listdir("/dev/fd")) == len(before)


async def test_endless_output_is_refused(world):
    with pytest.raises(OutputTooLarge):
        await run_process_tree(["yes"], env=world.env, limit=1 << 20)


async def test_cancelling_at_any_moment_of_the_start_leaves_nothing(world):
    for milliseconds in range(0, 40, 2):
        with trio.move_on_after(milliseconds / 1000):
            await run_process_tree(["sh", "-c", "setsid sleep 300 & wait"], env=world.env)
        assert world.processes() == []


async def test_the_leader_does_not_outlive_its_keeper_and_owner_killed_together(world):
    argv = [sys.executable, "-c", OWNER, "exec sleep 300"]
    owner = await trio.lowlevel.open_process(argv, env=world.env, cwd=world.project)
    await until(lambda: [each for each in world.processes() if each.name() == "sleep"])
    psutil.Process(owner.pid).suspend()
    world.processes("keeper.py")[0].kill()
    owner.kill()
    await owner.wait()
    assert world.survivors() == []
