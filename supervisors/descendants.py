"""Two ways to know every descendant of a process, and how to end them.

Where orphans can be adopted, the kernel keeps the list. Elsewhere they have to be followed from
their birth, since an orphan shows no trace of whose it was.
"""

import os
import time
lazy from collections.abc import Collection, Iterator

from supervisors import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # This is `signal` without its import of `enum`.

POLL_SECONDS = 0.002
# A session's number may be reused once it is empty, so the dead are remembered only briefly.
REMEMBER_SECONDS = 5

Family = dict[int, int]  # It maps each living process to its parent, and has parents first.


class Adopted:
    """The descendants of this process, a subreaper, outside the trees of `spare`."""

    def __init__(self, spare: Collection[int] = ()) -> None:
        self._spare = spare
        self.descriptors: list[int] = []
        self.poll_seconds: float | None = None

    def add_session(self, session: int) -> None:
        pass

    def look(self) -> None:
        pass

    def family(self) -> Family:
        found: Family = {}
        parents = [os.getpid()]
        for parent in parents:  # The list grows as it is read.
            for pid in system.children(parent):
                if pid not in self._spare:
                    found[pid] = parent
                    parents.append(pid)
        return found


class Followed:
    """The processes that have a known parent, are in a known session, or carry `marker`.

    Call `look` whenever one of `descriptors` is readable, and at least every `poll_seconds`.
    A process escapes only if it leaves its session and loses its parent before either has been
    seen, and also hides its environment.
    """

    def __init__(self, marker: bytes, older: Collection[int] = ()) -> None:
        self._marker = marker
        self._older = {1, *older}
        self._strangers: dict[int, float] = {}  # Each maps to when it was judged.
        self._members: dict[int, system.Process] = {}
        self._identities: dict[int, float] = {}  # Both map to when they were last seen.
        self._sessions: dict[int, float] = {}
        self._alarm = system.ForkAlarm()
        self.descriptors = self._alarm.descriptors
        self.poll_seconds: float | None = self._alarm.poll_seconds

    def add_session(self, session: int) -> None:
        self._older.discard(session)
        self._sessions[session] = time.monotonic()

    def look(self) -> None:
        self._alarm.clear()
        pids = system.all_pids()
        self._older &= pids
        self._strangers = {pid: at for pid, at in self._strangers.items() if pid in pids}
        self._refresh_members()
        newcomers = pids - self._older - self._strangers.keys() - self._members.keys()
        seen = [(pid, process) for pid in newcomers if (process := system.describe(pid))]
        self._strangers |= dict.fromkeys(newcomers, time.monotonic())
        self.poll_seconds = self._alarm.poll_seconds
        for pid, process in sorted(seen, key=lambda each: each[1].identity):
            if self._is_ours(pid, process):
                self._alarm.watch(pid)
                del self._strangers[pid]
                self._remember(pid, process)
                self.poll_seconds = 0  # It may have forked before the alarm was set.

    def family(self) -> Family:
        # A recent stranger may have been in mid-exec, and a member may have forked as it died.
        settled = time.monotonic() - REMEMBER_SECONDS
        self._strangers = {pid: at for pid, at in self._strangers.items() if at < settled}
        self.look()
        self.look()
        by_birth = sorted(self._members.items(), key=lambda each: each[1].identity)
        return {pid: process.parent for pid, process in by_birth}

    def _is_ours(self, pid: int, process: system.Process) -> bool:
        if process.session in self._older:  # macOS starts an app there, with its opener's marker.
            return False
        return (
            process.parent_identity in self._identities
            or process.session in self._sessions
            or self._marker in system.environment(pid)
        )

    def _remember(self, pid: int, process: system.Process) -> None:
        self._members[pid] = process
        self._identities[process.identity] = time.monotonic()
        if process.session == pid or process.session in self._sessions:
            self.add_session(process.session)

    def _refresh_members(self) -> None:
        oldest = time.monotonic() - REMEMBER_SECONDS
        self._identities = {key: at for key, at in self._identities.items() if at > oldest}
        self._sessions = {key: at for key, at in self._sessions.items() if at > oldest}
        members, self._members = self._members, {}
        for pid, before in members.items():
            if (process := system.describe(pid)) and process.identity == before.identity:
                self._remember(pid, process)


def with_descendants(pids: Collection[int], family: Family) -> list[int]:
    """Parents come before their children."""
    found: dict[int, None] = {}
    for pid, parent in family.items():
        if pid in pids or parent in found:
            found[pid] = None
    return list(found)


def roots(family: Family) -> list[int]:
    return [pid for pid, parent in family.items() if parent not in family]


def ending(descendants: Adopted | Followed, grace: float) -> Iterator[float]:
    """TERM, and after `grace` KILL, them all. Yields how long to sleep, until none is left."""
    deadline = time.monotonic() + grace
    warned: set[int] = set()
    while family := descendants.family():
        if time.monotonic() >= deadline:
            for pid in family:
                system.send_signal(pid, signal.SIGKILL)
        # Later rounds warn only new orphans, because other newcomers are somebody's clean-up.
        # Parents go first, or an agent might take its command's death for a result, and go on.
        for pid in roots(family) if warned else family:
            if pid not in warned:
                system.send_signal(pid, signal.SIGTERM)
                system.send_signal(pid, signal.SIGCONT)
                warned.add(pid)
        yield POLL_SECONDS
        for pid in roots(family):
            try:
                os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:
                pass
