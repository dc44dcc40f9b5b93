"""What the operating system tells about processes. Only this file knows Linux from macOS.

The macOS calls are chosen by the presence of libproc, so a stand-in for that library runs them on
Linux too. Their numbers and layouts are those of XNU's `sys/proc_info.h` and `sys/sysctl.h`.
A process that has gone, or is not ours to see, yields nothing rather than an error.
"""

import ctypes
import os
import select
import sys

libc = ctypes.CDLL(None)
HAS_LIBPROC = hasattr(libc, "proc_pidinfo")

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
CTL_KERN, KERN_PROCARGS2 = 1, 49
PROC_PIDT_BSDINFOWITHUNIQID = 18
MEMORY_SEARCH_BYTES = 256 << 20
MEMORY_CHUNK_BYTES = 4 << 20


class Process:
    """`identity` grows with the time of birth and, unlike a pid, is never reused.

    On macOS `parent_identity` still names the parent after that has exited.
    """

    def __init__(self, parent: int, session: int, identity: int, parent_identity: int) -> None:
        self.parent = parent
        self.session = session
        self.identity = identity
        self.parent_identity = parent_identity


def _prctl(option: int, value: int) -> bool:
    return hasattr(libc, "prctl") and bool(libc.prctl(option, value, 0, 0, 0) == 0)


def set_subreaper(on: bool) -> bool:
    """Have orphaned descendants become our children. True if they will, and can be listed."""
    return _prctl(PR_SET_CHILD_SUBREAPER, int(on)) and os.path.exists("/proc/thread-self/children")


def signal_at_parents_death(signum: int) -> None:
    _prctl(PR_SET_PDEATHSIG, signum)


def send_signal(target: int, signum: int) -> bool:
    try:
        os.kill(target, signum)
    except OSError:
        return False
    return True


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def children(pid: int) -> list[int]:
    """Only for use where `set_subreaper` has succeeded."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    listings = (_read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listing in listings for child in listing.split()]


def all_pids() -> set[int]:
    if not HAS_LIBPROC:
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}
    pids = (ctypes.c_int * (2 * libc.proc_listallpids(None, 0)))()
    return set(pids[: libc.proc_listallpids(pids, ctypes.sizeof(pids))])


def describe(pid: int) -> Process | None:
    """None for a zombie too."""
    try:
        return _describe_by_libproc(pid) if HAS_LIBPROC else _describe_by_proc(pid)
    except OSError:
        return None


def _describe_by_libproc(pid: int) -> Process | None:
    # A `proc_bsdinfo` of 136 bytes is followed by a `proc_uniqidentifierinfo` of 56.
    info = ctypes.create_string_buffer(192)
    no_zombies = ctypes.c_uint64(0)
    if libc.proc_pidinfo(pid, PROC_PIDT_BSDINFOWITHUNIQID, no_zombies, info, 192) != 192:
        return None
    return Process(
        parent=ctypes.c_uint32.from_buffer(info, 16).value,
        session=os.getsid(pid),
        identity=ctypes.c_uint64.from_buffer(info, 152).value,
        parent_identity=ctypes.c_uint64.from_buffer(info, 160).value,
    )


def _describe_by_proc(pid: int) -> Process | None:
    def status(pid: int) -> list[bytes]:
        return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()

    def identity(pid: int, fields: list[bytes]) -> int:
        return (int(fields[19]) << 32 | pid) if fields else 0  # The start time leads.

    if not (fields := status(pid)) or fields[0] == b"Z":
        return None
    parent = int(fields[1])
    return Process(parent, int(fields[3]), identity(pid, fields), identity(parent, status(parent)))


def environment(pid: int) -> list[bytes]:
    """The `NAME=value` settings that a process began with, unless it has overwritten them.

    macOS hides those of its own programs, such as `/bin/zsh`.
    """
    if not HAS_LIBPROC:
        return _read(f"/proc/{pid}/environ").split(b"\0")
    size = ctypes.c_size_t(os.sysconf("SC_ARG_MAX"))
    data = ctypes.create_string_buffer(size.value)
    name = (ctypes.c_int * 3)(CTL_KERN, KERN_PROCARGS2, pid)
    if libc.sysctl(name, 3, data, ctypes.byref(size), None, ctypes.c_size_t(0)) != 0:
        return []
    # The count of arguments is followed by the program's path, padding, argv and the settings.
    count = ctypes.c_int.from_buffer(data).value
    after_path = ctypes.string_at(data, size.value)[4:].partition(b"\0")[2]
    return after_path.lstrip(b"\0").split(b"\0")[count:]


def holds_in_memory(pid: int, setting: bytes) -> bool:
    """A server that sets its title first copies its environment to the heap. Linux shows that."""
    if HAS_LIBPROC:
        return False
    wanted, budget = setting + b"\0", MEMORY_SEARCH_BYTES
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in _read(f"/proc/{pid}/maps").splitlines():
                span, access, _, _, inode = line.split()[:5]
                if (access, inode) != (b"rw-p", b"0"):
                    continue
                start, end = (int(address, 16) for address in span.split(b"-"))
                for offset in range(start, min(end, start + budget), MEMORY_CHUNK_BYTES):
                    size = min(MEMORY_CHUNK_BYTES + len(wanted), end - offset)
                    budget -= size
                    if wanted in os.pread(memory.fileno(), size, offset):
                        return True
    except OSError:
        pass
    return False


if sys.platform == "darwin":

    class ForkAlarm:
        """Makes `descriptors` readable when a watched process starts another."""

        poll_seconds = 1.0

        def __init__(self) -> None:
            self._queue = select.kqueue()
            self.descriptors = [self._queue.fileno()]

        def watch(self, pid: int) -> None:
            flags = select.KQ_EV_ADD | select.KQ_EV_CLEAR
            event = select.kevent(pid, select.KQ_FILTER_PROC, flags, select.KQ_NOTE_FORK)
            try:
                self._queue.control([event], 0)
            except OSError:
                pass

        def clear(self) -> None:
            self._queue.control(None, 1024, 0)

else:

    class ForkAlarm:
        """Linux tells only root about forks, so here the keeper looks often."""

        poll_seconds = 0.02

        def __init__(self) -> None:
            self.descriptors: list[int] = []

        def watch(self, pid: int) -> None:
            pass

        def clear(self) -> None:
            pass
