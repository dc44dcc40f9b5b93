"""What can befall a bridge, its children, its client and its machine."""

import os
import resource
import shutil
import signal
import sys
from contextlib import suppress

import psutil
import trio

from tests.support.world import REPOSITORY, kill_all

AGENTS = ("codex", "claude", "node")
OF_PROCESSES = [
    *(
        f"{name} {target}"
        for name in ("SIGKILL", "SIGSTOP")
        for target in ("child", "keeper", "bridge", "client")
    ),
    *(f"closed_{pipe} client" for pipe in ("stdin", "stdout", "stderr")),
    "SIGTERM bridge",
]
OF_THE_MACHINE = ["deleted state", "reinstalled cli", "moved package", "silent peers"]
if sys.platform == "linux":  # These need /proc and prlimit.
    OF_THE_MACHINE += ["garbage child", "half-line child", "unwritable state"]


def install_copy(world, agent, name):
    """That agent's CLI at a path of its own, which can be taken away."""
    link = (world.bin / agent).readlink()
    package, copy = link.parents[2], world.root / name

    def link_or_copy(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    shutil.copytree(package, copy, symlinks=True, copy_function=link_or_copy)
    (world.bin / "new").symlink_to(copy / link.relative_to(package))
    (world.bin / "new").replace(world.bin / agent)


def copy_our_packages(world):
    """The environment of a bridge that runs from a copy."""
    for package in ("mcp_agents", "supervisors"):
        shutil.copytree(REPOSITORY / package, world.root / "site" / package)
    return {"PYTHONPATH": f"{world.root / 'site'}:{world.env['PYTHONPATH']}"}


async def strike(storm, fault, delay):
    await storm.under_way.wait()
    await trio.sleep(delay)
    action, _, target = fault.partition(" ")
    pause = storm.random.uniform(0.2, 1.5)
    with suppress(psutil.Error, ProcessLookupError, FileNotFoundError, BrokenPipeError):
        if not (victim := pick(storm, target)):
            return
        storm.faults.append(fault)
        if target == "client":
            await strike_client(storm, action, pause)
        elif fault == "SIGKILL all":
            storm.cut_off = True
            victim.suspend()
            kill_all([*victim.children(), victim])
        elif action in ("SIGKILL", "SIGTERM"):
            storm.cut_off |= target == "bridge"
            victim.send_signal(getattr(signal, action))
        elif action == "SIGSTOP":
            await stop(storm, victim, target, pause)
        elif action in ("garbage", "half-line"):
            interject(victim, b"garbage \xff\n" if action == "garbage" else b'{"half":"li')
        else:
            await change_machine(storm, fault, victim, pause)


def pick(storm, target):
    """A keeper, a process of an agent's own, the browser, or else the bridge."""
    if target == "browser":
        found = storm.world.processes("--remote-debugging-port")
    elif target == "keeper":
        found = storm.world.processes("keeper.py")
    elif target == "child":
        found = []
        for keeper in storm.world.processes("keeper.py"):
            with suppress(psutil.Error):
                found += [each for each in keeper.children(True) if each.name() in AGENTS]
    else:
        return psutil.Process(storm.client.process.pid)
    return storm.random.choice(found) if found else None


async def stop(storm, victim, target, pause):
    """The bridge is woken again, but what it owns is its own problem."""
    victim.suspend()
    has_no_owner = target == "keeper" and "SIGKILL bridge" in storm.faults
    if target == "bridge" or has_no_owner:
        await trio.sleep(pause)
        victim.resume()


async def strike_client(storm, action, pause):
    client = storm.client
    if action == "SIGSTOP":  # To the bridge, that is a client which does not read.
        async with client.reading:
            await trio.sleep(pause)
    elif storm.transport == "http":
        storm.cut_off = True
        for request_id in list(client._posts):
            client.disconnect(request_id)
    else:  # A killed client is three closed pipes.
        names = (
            ("stdin", "stdout", "stderr")
            if action == "SIGKILL"
            else (action.removeprefix("closed_"),)
        )
        storm.cut_off |= names != ("stderr",)
        for name in names:
            await getattr(client.process, name).aclose()


async def change_machine(storm, fault, bridge, pause):
    world = storm.world
    if fault == "unwritable state":
        await fill_disk(world, bridge, pause)
    elif fault == "deleted state":
        shutil.rmtree(world.state, ignore_errors=True)
        for work in storm.works:  # A job that is still running must be stored again.
            work.may_be_lost = not world.processes(f"{work.token}.log")
    elif fault == "reinstalled cli":
        install_copy(world, storm.agent, "second-install")
        shutil.rmtree(world.root / "first-install")
    elif fault == "moved package":
        (world.root / "site").rename(world.root / "moved")
    elif storm.transport == "http":
        await connect_silent_peers(storm)
    else:
        storm.faults.remove(fault)


async def connect_silent_peers(storm):
    try:
        for _ in range(20):
            storm.silent_peers.append(peer := await storm.client.daemon.connect())
            await peer.stream.send_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    except OSError, trio.BrokenResourceError:
        if not storm.cut_off:  # The storm's other fault may have ended the daemon.
            raise


async def fill_disk(world, bridge, pause):
    """File modes do not stop root, but a limit on file size does."""
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    bridge.rlimit(resource.RLIMIT_FSIZE, (0, hard))
    await trio.sleep(pause)
    # The second listing has the children that were born during the first.
    for process in [bridge, *world.processes(), *world.processes()]:
        with suppress(psutil.Error):
            process.rlimit(resource.RLIMIT_FSIZE, (soft, hard))


def interject(child, data):
    if os.readlink(output := f"/proc/{child.pid}/fd/1").startswith("pipe:"):
        with suppress(OSError), open(os.open(output, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
            pipe.write(data)
