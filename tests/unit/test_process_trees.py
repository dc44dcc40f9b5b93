import gc
import os
import shutil
import signal
import sys
import textwrap
from functools import partial

import psutil
import pytest
import trio

from mcp_agents import state
from supervisors import OutputTooLarge, descendants, open_process_tree, run_process_tree
from tests.support.codex import commands
from tests.support.processes import daemon, redis, redis_servers
from tests.support.world import REPOSITORY, until

both_ways = pytest.mark.usefixtures("process_model")
# A plain child, one that ignores TERM, an orphan that stays in its session, and a daemon.
FAMILY = f"""
sleep 301 &
(trap '' TERM; exec sleep 302) &
(sleep 303 &)
{daemon("left-behind")}
sleep 304
"""
OWNER = textwrap.dedent("""
    import sys, trio, pathlib, supervisors
    from mcp_agents import state

    async def main():
        supervisors.adopt_orphans()
        locks = [state.try_lock(pathlib.Path("lock"))]
        options = dict(grace=0.2, locks=locks, farewell=(["touch", "farewell"], 5))
        async with supervisors.open_process_tree(["sh", "-c", sys.argv[1]], **options) as tree:
            print(await tree.wait())

    trio.run(main)
""")


async def family_is_up(world):
    await until(lambda: all(commands(world, f"sleep {n}") for n in (301, 302, 303, 304)))


@both_ways
async def test_leaving_the_block_ends_every_descendant(world):
    async with open_process_tree(["sh", "-c", FAMILY], env=world.env, grace=0.1):
        await family_is_up(world)
    assert world.processes() == []


@both_ways
async def test_a_leader_that_exits_takes_its_descendants_along(world):
    command = f"sleep 300 & {daemon('left-behind')} && echo hi; exit 3"
    done = await run_process_tree(["sh", "-c", command], env=world.env)
    assert (done.returncode, done.stdout) == (3, b"hi\n")
    assert world.processes() == []


@both_ways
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
    assert world.processes("sleep") == []  # The daemon has that word too.
    assert (world.project / "farewell").exists()


@both_ways
async def test_the_owner_reaps_what_a_killed_keeper_leaves(world, nursery):
    async def kill_keeper():
        await family_is_up(world)
        world.processes("keeper.py")[0].kill()

    nursery.start_soon(kill_keeper)
    done = await world.run(sys.executable, "-c", OWNER, FAMILY)
    assert done.stdout == f"{-signal.SIGKILL}\n"
    assert world.processes() == []


@both_ways
async def test_a_lingering_tree_lives_until_after_its_farewell(world):
    argv = ["sh", "-c", "sleep 300 & echo $! > pid"]
    async with open_process_tree(argv, cwd=world.project, env=world.env, linger=True) as tree:
        assert await tree.wait() == 0
        await tree.set_farewell(["sh", "-c", "kill -0 $(cat pid) && touch alive"], 5)
    assert (world.project / "alive").exists()
    assert world.processes() == []


@pytest.mark.linux
async def test_the_child_gets_exactly_the_environment_given():
    done = await run_process_tree(["/usr/bin/env"], env={"ONLY": "this"})
    assert done.stdout == b"ONLY=this\n"


@pytest.mark.parametrize(
    "options", [{"argv": ["no-such-program"]}, {"argv": ["true"], "cwd": "/no"}]
)
async def test_a_failed_start_is_an_os_error_and_leaks_no_descriptor(options):
    gc.collect()  # An earlier test's garbage may hold descriptors.
    before = os.listdir("/dev/fd")
    with pytest.raises(FileNotFoundError):
        await run_process_tree(**options)
    assert len(os.listdir("/dev/fd")) == len(before)


async def test_endless_output_is_refused(world):
    with pytest.raises(OutputTooLarge):
        await run_process_tree(["yes"], env=world.env, limit=1 << 20)


@both_ways
async def test_cancelling_at_any_moment_of_the_start_leaves_nothing(world):
    argv, seconds = ["sh", "-c", "sleep 300 & touch started; wait"], 0
    while not (world.project / "started").exists():  # A busy machine needs longer to get there.
        with trio.move_on_after(seconds):
            await run_process_tree(argv, env=world.env, cwd=world.project)
        assert world.processes() == []
        seconds = seconds * 1.1 + 0.002


@pytest.mark.linux
async def test_the_leader_does_not_outlive_its_keeper_and_owner_killed_together(world):
    argv = [sys.executable, "-c", OWNER, "exec sleep 300"]
    owner = await trio.lowlevel.open_process(argv, env=world.env, cwd=world.project)
    await until(lambda: commands(world, "sleep 300"))
    psutil.Process(owner.pid).suspend()
    world.processes("keeper.py")[0].kill()
    owner.kill()
    await owner.wait()
    assert world.survivors() == []


@both_ways
async def test_a_session_that_was_seen_gives_away_an_orphan_with_no_environment(world):
    leader = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"
    gate = "until [ -e gate ]; do sleep 0.02; done"
    shell = ["sh", "-c", f"sleep 0.3; (env -i /bin/sleep 300 &); {gate}"]
    argv = [sys.executable, "-c", leader, *shell]
    async with open_process_tree(argv, env=world.env, cwd=world.project) as tree:
        await until(lambda: commands(world, "/bin/sleep 300"))
        (world.project / "gate").touch()
        assert await tree.wait() == 0
    assert world.processes() == []


@both_ways
async def test_processes_that_begin_beside_a_tree_are_left_alone(world, nursery):
    async with open_process_tree(["sleep", "300"], env=world.env):
        await nursery.start(partial(trio.run_process, ["sleep", "301"], env=world.env))
    assert len(commands(world, "sleep 301")) == 1


async def test_following_works_with_this_systems_own_process_table(world):
    """On Linux that is /proc, which serves where only the subreaper call is missing."""
    followed = descendants.Followed(b"MARK=1", older=psutil.pids())
    options = {"env": world.env | {"MARK": "1"}, "cwd": world.project, "start_new_session": True}
    leader = await trio.lowlevel.open_process(["sh", "-c", FAMILY], **options)
    followed.add_session(leader.pid)
    await family_is_up(world)
    for pause in descendants.ending(followed, grace=0.1):
        await trio.sleep(pause)
    assert world.processes() == []


async def run_for(share, tree, command):
    """Has the tree's leader, a shell, run a command with that share's variable."""
    await tree.stdin.send_all(f"SHARE={share} {command}; echo\n".encode())
    await tree.stdout.receive_some()


@both_ways
async def test_an_orphan_that_shows_no_share_ends_with_the_last_that_can_own_it(world):
    blank = "sh -c '(env -i /bin/sleep {} &)'"
    async with open_process_tree(["sh"], env=world.env, cwd=world.project) as tree:
        async with tree.open_share("SHARE", "a"):
            await run_for("a", tree, daemon("of-a"))
            async with tree.open_share("SHARE", "b"):
                await run_for("b", tree, daemon("of-b"))
                await run_for("a", tree, blank.format(301))
                await until(lambda: commands(world, "/bin/sleep 301") and world.processes("of-b"))
            assert not world.processes("of-b")
            assert world.processes("of-a") and commands(world, "/bin/sleep 301")
        assert [each.pid for each in world.processes()] == [tree.pid]


@both_ways
async def test_a_keeper_that_lags_still_knows_which_shares_can_own_an_orphan(world):
    async with open_process_tree(["sh"], env=world.env, cwd=world.project) as tree:
        keeper = psutil.Process(tree.pid).parent()
        keeper.suspend()
        await until(lambda: keeper.status() == psutil.STATUS_STOPPED)
        async with tree.open_share("SHARE", "a"):
            async with tree.open_share("SHARE", "b"):
                await run_for("a", tree, "sh -c '(env -i /bin/sleep 301 &)'")
                await until(lambda: commands(world, "/bin/sleep 301"))
            assert commands(world, "/bin/sleep 301")
        assert not commands(world, "/bin/sleep 301")


@pytest.mark.linux
async def test_a_retitled_daemon_is_found_by_the_variables_in_its_memory(world, nursery):
    async with open_process_tree(["sh"], env=world.env, cwd=world.project) as tree:
        nursery.start_soon(tree.wait)  # It reads the keeper's reports too.
        async with tree.open_share("SHARE", "a"):
            async with tree.open_share("SHARE", "b"):
                for share in "ab":
                    await run_for(share, tree, f"{redis(share)} >/dev/null")
                await until(lambda: len(redis_servers(world)) == 2)
            assert redis_servers(world) == redis_servers(world, "a") != []


async def test_only_we_get_the_higher_descriptor_limit(world):
    program = textwrap.dedent("""
        import os, trio, supervisors

        async def main():
            supervisors.raise_descriptor_limit()
            held = [os.dup(0) for _ in range(1100)]
            shell = ["sh", "-c", "ulimit -Sn"]
            async with supervisors.open_process_tree(shell, locks=held[-1:]) as tree:
                print(int(await tree.stdout.receive_some()))
            print(int(await supervisors.spawn_independent(shell).receive_some()))

        trio.run(main)
    """)
    done = await world.run("sh", "-c", 'ulimit -Sn 256; "$@"', "sh", sys.executable, "-c", program)
    assert done.stdout == "256\n256\n", done.stderr


@pytest.mark.parametrize(
    "change",
    [
        "os.rename('supervisors', 'moved')",
        "sys.executable = '/no/such/python'",
        "print('PROTOCOL += 1', file=open('supervisors/keeping.py', 'a'))",
    ],
)
async def test_a_keeper_that_was_moved_or_upgraded_is_named_as_the_cause(world, change):
    shutil.copytree(REPOSITORY / "supervisors", world.project / "supervisors")
    run = "trio.run(supervisors.run_process_tree, ['true'])"
    done = await world.run(
        sys.executable, "-c", f"import os, sys, trio, supervisors\n{change}\n{run}"
    )
    assert "KeeperUnavailable" in done.stderr and "restart it" in done.stderr
