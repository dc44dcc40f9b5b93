import os
import sys
import time

from mcp_agents import logfile

OPENING = """
import logging, shutil, sys, trio
from mcp_agents import log, logfile, relay, state
from mcp_agents.commands import lifetime
from mcp_agents.settings import Settings
from supervisors import open_supervisor
"""


async def run(world, program):
    return await world.run(sys.executable, "-c", OPENING + program, "SECRET")


async def test_crashes_are_traced_without_what_they_quote(world):
    program = """
def parse():
    try:
        open(sys.argv[1])
    except OSError as error:
        raise ExceptionGroup(sys.argv[1], [ValueError(sys.argv[1])]) from error

async def work():
    parse()

async def main():
    relay(sys.argv[1])
    logging.getLogger("mcp").warning(f"bad frame {sys.argv[1]}")
    logging.getLogger("supervisors").warning("%s failed: %s", "server", KeyError(sys.argv[1]))
    async with open_supervisor("jobs") as jobs:
        await jobs.spawn("job 7", work).wait()
    print(logfile.advice(), flush=True)
    raise LookupError(sys.argv[1])

log("before the load")
lifetime.run(Settings(), main)
"""
    done = await run(world, program)
    (path,) = world.state.glob("logs/*")
    assert (done.returncode, done.stdout) == (1, f"see the log in {path}\n")
    assert path.stat().st_mode & 0o777 == 0o600
    text = path.read_text()
    assert "SECRET" not in text and "SECRET" in done.stderr
    for words in (
        "before the load",
        "WARNING from mcp",
        "server failed: KeyError",
        "job 7 crashed\nExceptionGroup",
        "in parse",
        "holding ValueError",
        "after FileNotFoundError (No such file or directory)",
        "the bridge crashed\nLookupError",
    ):
        assert words in text


async def test_an_import_from_a_package_that_has_gone_crashes_only_its_task(world):
    (world.project / "moved").mkdir()
    (world.project / "moved/__init__.py").touch()
    program = """
import moved
shutil.rmtree(moved.__path__[0])

async def work():
    import moved.part

async def main():
    async with open_supervisor("jobs") as jobs:
        await jobs.spawn("job 7", work).wait()

lifetime.run(Settings(), main)
"""
    done = await run(world, program)
    (path,) = world.state.glob("logs/*")
    assert done.returncode == 0
    assert "job 7 crashed\nModuleNotFoundError" in path.read_text()
    assert "job 7 crashed" in done.stderr


async def test_logs_are_bounded_in_size_number_and_age(world):
    (logs := world.state / "logs").mkdir(parents=True)
    for number in range(120):
        (logs / f"{number}.log").touch()
        os.utime(logs / f"{number}.log", (0, time.time() - number * 3600))
    await run(world, "logfile.start('codex'); [log('x' * 99_999) for _ in range(100)]")
    assert {path.name for path in logs.glob("*.log") if "codex" not in path.name} == {
        f"{number}.log" for number in range(logfile.MAX_FILES - 1)
    }
    sizes = [path.stat().st_size for path in logs.glob("*codex*")]
    assert len(sizes) == 2 and max(sizes) < logfile.MAX_BYTES + 20_000
    for path in logs.iterdir():
        os.utime(path, (0, time.time() - 31 * 24 * 3600))
    await run(world, "logfile.start('codex')")
    assert not list(logs.iterdir())


async def test_the_advice_names_only_a_log_that_exists(world):
    program = """
logfile.start("codex")
log("first")
shutil.rmtree(state.state_root())
state.state_root().touch()
log("lost")
print(logfile.advice())
state.state_root().unlink()
log("back")
print(logfile.advice())
"""
    done = await run(world, program)
    (path,) = world.state.glob("logs/*")
    assert done.stdout == f"see the bridge's stderr\nsee the log in {path}\n"


async def test_the_suite_notices_a_step_that_holds_the_event_loop(world):
    program = """
import time

async def spin():
    await trio.sleep(0)
    began = time.thread_time()
    while time.thread_time() < began + 0.3:
        pass
    await trio.sleep(0)

lifetime.run(Settings(), spin)
"""
    await run(world, program)
    stalls = world.root / "stalls"
    assert "spin" in stalls.read_text()
    stalls.unlink()
