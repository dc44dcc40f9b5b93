"""The parent of one process tree. It ends the tree when its owner asks, exits or is killed.

Every command pays for its start, so it imports little. Orders arrive on the lifeline as
length-prefixed marshal data and reports go back as lines. The end of the lifeline is the order to
stop. The locks stay open, and so held, until the last descendant is gone.
"""

import marshal
import os
import select
import time
lazy import resource
lazy from typing import Any

from supervisors import system
from supervisors.descendants import (
    POLL_SECONDS,
    Adopted,
    Family,
    Followed,
    ending,
    roots,
    with_descendants,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # This is `signal` without its import of `enum`.

# Raise it with any change to the orders: an upgrade gives a running owner the new keeper.
PROTOCOL = 3
WATCHED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
SWEEP_SECONDS = 1


class Lifeline:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def receive(self) -> Any:
        """The next order, or None at the end of the lifeline."""
        try:
            return marshal.loads(self._read(int.from_bytes(self._read(4), "big")))
        except EOFError, OSError:
            return None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (chunk := os.read(self.fd, size - len(data))):
                raise EOFError
            data += chunk
        return data

    def report(self, word: str, number: int | None) -> None:
        try:
            os.write(self.fd, f"{word} {number}\n".encode())
        except OSError:  # The owner is dead, which changes nothing for us.
            pass


class Keeper:
    def __init__(self, lifeline: Lifeline, order: dict[str, Any]) -> None:
        self.lifeline = lifeline
        self.env: dict[str, str] = order["env"]
        self.grace: float = order["grace"]
        self.linger: bool = order["linger"]
        self.farewell: tuple[list[str], float] | None = order["farewell"]
        self.running: dict[int, str] = {}  # Each child's exit is reported under its word.
        self.shares: dict[bytes, Family] = {}  # Each has the processes that were there before it.
        self.leader = 0
        self.descendants: Adopted | Followed = Adopted()
        if not system.set_subreaper(True):
            name, _, value = order["marker"].decode().partition("=")
            self.env[name] = value
            self.descendants = Followed(order["marker"], older=system.all_pids())

    def spawn(self, argv: list[str], word: str) -> int:
        """Not `posix_spawn`, which cannot ask for a signal at our death."""
        failure, complain = os.pipe()
        if not (pid := os.fork()):
            try:
                os.setsid()
                for signum in (signal.SIGPIPE, signal.SIGXFSZ, *WATCHED):  # Python set these.
                    signal.signal(signum, signal.SIG_DFL)
                system.signal_at_parents_death(signal.SIGTERM)  # Our owner may die with us.
                os.execve(argv[0], argv, self.env)
            except OSError as error:
                os.write(complain, b"%d" % (error.errno or 0))
            finally:
                os._exit(127)
        os.close(complain)
        with open(failure, "rb") as pipe:
            if errno := pipe.read():
                raise OSError(int(errno), "cannot start")
        self.running[pid] = word
        self.descendants.add_session(pid)
        self.descendants.look()
        return pid

    def collect(self) -> None:
        self.descendants.look()
        try:
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if word := self.running.pop(exited[0], None):
                    self.lifeline.report(word, os.waitstatus_to_exitcode(exited[1]))
        except ChildProcessError:
            pass

    def wait(self, pid: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while pid in self.running and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self.collect()

    def serve(self, signals: int) -> None:
        """Return when it is time to end the tree."""
        sources = [self.lifeline.fd, signals, *self.descendants.descriptors]
        while self.running or self.linger:
            ready = select.select(sources, [], [], self.descendants.poll_seconds)[0]
            if signals in ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                return
            if self.lifeline.fd in ready:
                match self.lifeline.receive():
                    case "farewell", farewell:
                        self.farewell = farewell
                    case "share", mark, number:
                        self.shares[mark] = self.descendants.family()
                        self.lifeline.report("done", number)
                    case "sweep", mark, number:
                        self.sweep(mark)
                        self.lifeline.report("done", number)
                    case _:
                        return
            self.collect()

    def sweep(self, mark: bytes) -> None:
        """Kill the processes that carry `mark`, and whatever they have started."""
        self.shares.pop(mark, None)
        deadline = time.monotonic() + SWEEP_SECONDS
        quiet_rounds = 0
        while quiet_rounds < 2 and time.monotonic() < deadline:
            family = self.descendants.family()
            shown = {pid: system.environment(pid) for pid in family if pid != self.leader}
            marked = {pid for pid, settings in shown.items() if mark in settings}
            blank = [pid for pid, settings in shown.items() if _is_blank(settings)]
            if not marked and not blank:
                return
            for pid in set(blank).intersection(roots(family)):
                unclaimed = all(pid in older for older in self.shares.values())
                if unclaimed or system.holds_in_memory(pid, mark):
                    marked.add(pid)
            quiet_rounds += 1  # A process in mid-exec is blank too, so one round is not enough.
            for pid in with_descendants(marked, family):
                if system.send_signal(pid, signal.SIGKILL):
                    quiet_rounds = 0
            time.sleep(POLL_SECONDS)
            self.collect()

    def end(self) -> None:
        if self.linger:  # The farewell undoes what the leader set up, so that must have finished.
            self.collect()
            for signum, timeout in ((signal.SIGTERM, self.grace), (signal.SIGKILL, 1)):
                if self.leader in self.running:
                    system.send_signal(-self.leader, signum)
                    self.wait(self.leader, timeout)
        if self.farewell:
            argv, timeout = self.farewell
            try:
                self.wait(self.spawn(argv, "farewell"), timeout)
            except OSError:
                pass
        for pause in ending(self.descendants, self.grace):
            time.sleep(pause)
            self.collect()
        for pid in list(self.running):  # One that is not listed is a zombie, or hidden from us.
            system.send_signal(-pid, signal.SIGKILL)
            self.wait(pid, 1)


def _is_blank(settings: list[bytes]) -> bool:
    """Whether an environment was cleared, overwritten or hidden, and so says nothing."""
    return not any(setting.startswith(b"HOME=") for setting in settings)


def _watch_signals() -> int:
    """A descriptor from which the number of each signal can be read."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for signum in WATCHED:
        signal.signal(signum, lambda *_: None)
    return signals


def _limit_descriptors(soft: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def main(inherited: list[int]) -> None:
    for fd in inherited:
        os.set_inheritable(fd, False)
    # `select` cannot watch a high descriptor, and a busy owner may have passed one.
    lifeline = Lifeline(os.dup(inherited[0]))
    signals = _watch_signals()
    if not (order := lifeline.receive()):
        os._exit(0)
    if order["protocol"] != PROTOCOL:
        os._exit(1)
    keeper = Keeper(lifeline, order)
    try:
        if order["descriptor_limit"]:
            _limit_descriptors(order["descriptor_limit"])
        os.chdir(order["cwd"])
        keeper.leader = keeper.spawn(order["argv"], "exited")
    except OSError as error:
        lifeline.report("failed", error.errno)
        os._exit(0)
    lifeline.report("started", keeper.leader)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):  # Otherwise the owner would never see the end of these pipes.
        os.dup2(null, fd)
    keeper.serve(signals)
    keeper.end()
    os._exit(0)
