"""The parent of one process tree. It ends the tree when its owner asks, exits or is killed.

Run as `python -I -S keeper.py LIFELINE_FD [LOCK_FD...]`, so it imports little. Orders arrive on
the lifeline as length-prefixed marshal data and reports go back as lines. The end of the lifeline
is the order to stop. The locks stay open, and so held, until the last descendant is gone.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Collection, Iterator
    from typing import Any
else:
    import _signal as signal  # the same, less the import of `enum`

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
WATCHED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
POLL = 0.002
CAN_LIST_CHILDREN = os.path.exists("/proc/thread-self/children")


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def set_subreaper(on: bool) -> None:
    """Have orphaned descendants become our children, not init's. Only Linux can."""
    prctl(PR_SET_CHILD_SUBREAPER, on)


def children(pid: int) -> list[int]:
    """Empty for a process that has just gone, and where there is no /proc."""
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    except OSError:
        pass
    return found


def with_descendants(pids: list[int]) -> list[int]:
    """Parents come before their children."""
    found = list(pids)
    for pid in found:  # grows as it goes
        found += children(pid)
    return found


def send_signal(target: int, signum: int) -> bool:
    try:
        os.kill(target, signum)
    except OSError:
        return False
    return True


def reaping(group: int, grace: float, spare: Collection[int] = ()) -> Iterator[float]:
    """TERM, and after `grace` KILL, every descendant outside the trees of `spare`.

    Yields how long to sleep between rounds, and ends when none is left.
    """
    deadline = time.monotonic() + grace
    warned: set[int] = set()
    while True:
        own = [pid for pid in children(os.getpid()) if pid not in spare]
        targets = with_descendants(own)
        if not CAN_LIST_CHILDREN and send_signal(-group, 0):
            targets.append(-group)
        if not targets:
            return
        if time.monotonic() >= deadline:
            for target in targets:
                send_signal(target, signal.SIGKILL)
        # After the first round only new orphans: other newcomers are somebody's clean-up.
        # Parents go first, or an agent might take its command's death for a result, and go on.
        for target in [pid for pid in (own if warned else targets) if pid not in warned]:
            send_signal(target, signal.SIGTERM)
            send_signal(target, signal.SIGCONT)
            warned.add(target)
        yield POLL
        for pid in own:
            try:
                os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:
                pass


class Keeper:
    def __init__(self, lifeline: int) -> None:
        self.lifeline = lifeline
        self.running: dict[int, str] = {}  # the word under which each one's exit is reported
        self.leader = 0

    def receive(self) -> Any:
        """The next order, or None at the end of the lifeline."""
        try:
            return marshal.loads(self.read(int.from_bytes(self.read(4), "big")))
        except (EOFError, OSError):
            return None

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (chunk := os.read(self.lifeline, size - len(data))):
                raise EOFError
            data += chunk
        return data

    def report(self, word: str, number: int | None) -> None:
        try:
            os.write(self.lifeline, f"{word} {number}\n".encode())
        except OSError:  # The owner is dead, which changes nothing for us.
            pass

    def spawn(self, argv: list[str], env: dict[str, str], word: str) -> int:
        """Not `posix_spawn`, which cannot ask for a signal at our death."""
        failure, complain = os.pipe()
        if not (pid := os.fork()):
            try:
                os.setsid()
                for signum in (signal.SIGPIPE, signal.SIGXFSZ, *WATCHED):  # Python set these
                    signal.signal(signum, signal.SIG_DFL)
                prctl(PR_SET_PDEATHSIG, signal.SIGTERM)  # in case our owner is killed with us
                os.execve(argv[0], argv, env)
            except OSError as error:
                os.write(complain, b"%d" % (error.errno or 0))
            finally:
                os._exit(127)
        os.close(complain)
        with open(failure, "rb") as pipe:
            if errno := pipe.read():
                raise OSError(int(errno), "cannot start")
        self.running[pid] = word
        return pid

    def collect(self) -> None:
        try:
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if word := self.running.pop(exited[0], None):
                    self.report(word, os.waitstatus_to_exitcode(exited[1]))
        except ChildProcessError:
            pass

    def stop_leader(self, grace: float) -> None:
        self.collect()
        for signum, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 1)):
            if self.leader in self.running:
                send_signal(-self.leader, signum)
                self.wait(self.leader, patience)

    def say_farewell(self, argv: list[str], timeout: float, env: dict[str, str]) -> None:
        try:
            self.wait(self.spawn(argv, env, "farewell"), timeout)
        except OSError:
            pass

    def wait(self, pid: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while pid in self.running and time.monotonic() < deadline:
            time.sleep(POLL)
            self.collect()

    def run(self) -> None:
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for signum in WATCHED:
            signal.signal(signum, lambda *_: None)
        if not (order := self.receive()):
            return
        argv, cwd, env, grace, linger, farewell = order
        try:
            os.chdir(cwd)
            self.leader = self.spawn(argv, env, "exited")
        except OSError as error:
            self.report("failed", error.errno)
            return
        self.report("started", self.leader)
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):  # or the owner would never see the end of these pipes
            os.dup2(null, fd)

        while self.running or linger:
            ready = select.select([self.lifeline, signals], [], [])[0]
            if self.lifeline in ready:
                if not (order := self.receive()):
                    break
                farewell = order
            elif set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                break
            self.collect()
        if linger:  # The farewell undoes what the leader set up, so it must have finished.
            self.stop_leader(grace)
        if farewell:
            self.say_farewell(farewell[0], farewell[1], env)
        for pause in reaping(self.leader, grace):
            time.sleep(pause)
            self.collect()


if __name__ == "__main__":
    inherited = [int(fd) for fd in sys.argv[1:]]
    for fd in inherited:
        os.set_inheritable(fd, False)
    set_subreaper(True)
    # `select` cannot watch a high descriptor, and a busy owner may have passed one.
    Keeper(os.dup(inherited[0])).run()
    os._exit(0)
