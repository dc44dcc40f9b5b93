"""Holds any program to a turn's terms: with bubblewrap on Linux, and with Seatbelt on a Mac.

The kernel knows paths, not patterns, so a denial covers the files that match when the block begins.
"""

import fcntl
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

import trio

from mcp_agents import children
from mcp_agents.agents.git_exclude import exclude, include_again
from mcp_agents.agents.terms import Denial, Terms
from mcp_agents.errors import ToolError
from supervisors import run_process_tree

Access = Literal["write", "read", "none"]
Rules = list[tuple[Path, Access]]  # A later rule wins, and a folder comes before what is in it.

MAX_RULES = 2000  # Bubblewrap takes 9,000 arguments.
PROBE_TIMEOUT = 30
# A socket stays usable in a read-only folder, and these would run a command outside the sandbox.
SERVICE_SOCKETS = ("/run/user", "/run/dbus", "/run/docker.sock", "/run/podman", "/tmp/.X11-unix")
ONLY_AS_FILES = ("opencode.json", "opencode.jsonc")  # With such a folder, opencode cannot start.
_WILDCARD = re.compile(r"[*?[\\]")


@asynccontextmanager
async def open_sandbox(
    argv: Sequence[str],
    terms: Terms,
    *,
    writable: Sequence[Path],
    readable: Sequence[Path] = (),
    stand_in: Path = Path(os.devnull),
    network: bool,
    unavailable: str,
) -> AsyncIterator[list[str]]:
    """The command that runs `argv` confined. Run it, and let it end, inside the block.

    Only the `writable` folders, which must exist, can be changed: name `cwd` and a temporary
    folder there if they are needed. Guarded names hold in each one that is in the checkout. These
    folders and the `readable` paths are open even if the terms hide them. The caller leaves
    `terms.hidden_variables` out of the environment. Where there is no sandbox, the `ToolError` has
    the code `unavailable`.

    On Linux a hidden folder is empty, and a hidden file is `stand_in`, or cannot be opened.
    """
    program = await _working_program(terms, unavailable)
    with ExitStack() as cleanup:
        rules = await trio.to_thread.run_sync(_rules, terms, writable, readable, network, cleanup)
        if len(rules) > MAX_RULES:
            problem = f"your read denials match over {MAX_RULES} separate files"
            raise ToolError(unavailable, f"{problem}; deny their folders instead")
        yield [program, *_options(rules, network, stand_in), "--", *argv]


def _options(rules: Rules, network: bool, stand_in: Path) -> list[str]:
    if sys.platform == "darwin":
        return ["-p", seatbelt_profile(rules, network)]
    return _mounts(rules, network, stand_in)


async def _working_program(terms: Terms, unavailable: str) -> str:
    if sys.platform == "darwin":
        name, advice = "sandbox-exec", "run the bridge outside any other sandbox"
    else:
        name, advice = "bwrap", "install bubblewrap, and allow it to make user namespaces"
    path = os.pathsep.join(children.trusted_path(terms.top, terms.project))
    if not (program := shutil.which(name, path=path)):
        raise ToolError(unavailable, f"{name} is not on the bridge's PATH; {advice}")
    options = _options([], network=True, stand_in=Path(os.devnull))
    problem = "it did not answer"
    with trio.move_on_after(PROBE_TIMEOUT):
        try:
            probe = await run_process_tree([program, *options, "--", "/bin/sh", "-c", ":"], cwd="/")
        except OSError as error:
            problem = str(error)
        else:
            if probe.returncode == 0:
                return program
            problem = children.printable(probe.stderr.decode(errors="replace")).strip()
    raise ToolError(unavailable, f"{name} cannot make a sandbox ({problem}); {advice}")


def _rules(
    terms: Terms,
    writable: Sequence[Path],
    readable: Sequence[Path],
    network: bool,
    cleanup: ExitStack,
) -> Rules:
    folders = [folder.resolve() for folder in writable]
    opened: dict[Path, Access] = {path.resolve(): "read" for path in readable if path.exists()}
    opened |= dict.fromkeys(folders, "write")
    closed = {*terms.hidden, *denied_paths(terms)}
    if not network:
        sockets = (*SERVICE_SOCKETS, f"/tmp/tmux-{os.getuid()}", os.environ.get("SSH_AUTH_SOCK"))
        closed |= {Path(path) for path in sockets if path}
    closed = {path.resolve() for path in closed if os.path.exists(path)}
    guarded = {
        hold_in_place(path, folder, cleanup)
        for folder in folders
        if folder.is_relative_to(terms.top)
        for path in terms.guarded_in(folder)
    }
    # Beneath a hidden folder, a rule that allows reading would open a part of it again.
    guarded = {path for path in guarded if path.exists() and closed.isdisjoint(path.parents)}
    closed = {path for path in closed if closed.isdisjoint(path.parents) and path not in opened}
    access = opened.copy()
    access.update(dict.fromkeys(guarded, "read"))
    access.update(dict.fromkeys(closed, "none"))
    for path, allowed in list(access.items()):
        if allowed != "write":
            access |= dict.fromkeys(_movable_parents(path, access), "write")
    return sorted(access.items())


def _movable_parents(path: Path, access: dict[Path, Access]) -> Sequence[Path]:
    """Each needs a rule, which stops it from being renamed with the protected path inside."""
    for index, parent in enumerate(path.parents):
        if parent in access:
            return path.parents[:index] if access[parent] == "write" else ()
    return ()


def hold_in_place(path: Path, folder: Path, cleanup: ExitStack) -> Path:
    """The real path to make read-only, so that `path` is the same after the block."""
    for part in (*reversed(path.parents), path):
        if part in (folder, *folder.parents):
            continue
        if part.is_symlink():
            # Nothing can be mounted on a link itself, so it is put back if it was replaced.
            cleanup.callback(_restore_link, part, os.readlink(part))
        elif not part.exists() or _is_placeholder(part):
            with suppress(OSError):
                _share_placeholder(part, cleanup)
            return part.resolve()
        elif not part.is_dir():
            return part.resolve()
    return path.resolve()


def _is_placeholder(path: Path) -> bool:
    with suppress(OSError):
        if path.stat().st_mode & stat.S_ISVTX:
            return not (os.listdir(path) if path.is_dir() else path.stat().st_size)
    return False


def _share_placeholder(path: Path, cleanup: ExitStack) -> None:
    """Only what exists can be mounted on. A folder is best, as git does not see an empty one.

    Removing it would undo another turn's mount, so each user holds a lock and the last removes it.
    The sticky bit marks it as ours, also if a killed bridge has left it behind.
    """
    while True:
        if path.name in ONLY_AS_FILES:
            with suppress(OSError):  # Git cannot add to a repository that we cannot write.
                exclude(path, [path])
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o444 | stat.S_ISVTX))
        else:
            path.mkdir(mode=0o777 | stat.S_ISVTX, exist_ok=True)
        with suppress(FileNotFoundError):  # Its last user may be removing it.
            held = os.open(path, os.O_RDONLY)
            cleanup.callback(os.close, held)
            fcntl.flock(held, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(held), path.stat()):
                cleanup.callback(_leave_placeholder, path, held)
                return


def _leave_placeholder(path: Path, held: int) -> None:
    with suppress(OSError):
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.name not in ONLY_AS_FILES:
            path.rmdir()
            return
        if os.path.lexists(path) and not path.lstat().st_size:  # Or the user has filled it.
            path.unlink()
        include_again(path)


def _restore_link(link: Path, target: str) -> None:
    """What took the link's place is moved aside, as it may be the user's own work."""
    if link.is_symlink():
        if os.readlink(link) == target:
            return
        link.unlink()
    elif link.exists():
        link.rename(link.with_name(f"{link.name}.replaced-{secrets.token_hex(4)}"))
    link.symlink_to(target)


def denied_paths(terms: Terms) -> Iterator[Path]:
    """What the denials cover now. A pattern such as `/**/.env` is looked for in the checkouts."""
    checkouts = {terms.top, terms.origin or terms.top}
    searches: dict[Path, list[Denial]] = {}
    for denial in terms.denials:
        start, rest = Path(denial.folder), [part for part in denial.pattern.split("/") if part]
        while rest and not _WILDCARD.search(rest[0]):
            start /= rest.pop(0)
        if rest in ([], ["**"]):
            yield start
        elif "**" not in rest:
            # Each wildcard is widened to `*`, as `glob` does not read all of git's the same way.
            widened = "/".join("*" if _WILDCARD.search(part) else part for part in rest)
            yield from filter(denial.covers, start.glob(widened))
        else:
            for root in [top for top in checkouts if top.is_relative_to(start)] or [start]:
                searches.setdefault(root, []).append(denial)
    for root, denials in searches.items():
        yield from _search(root, denials)


def _search(root: Path, denials: list[Denial]) -> Iterator[Path]:
    if any(denial.covers(root) for denial in denials):
        yield root
        return
    for folder, subfolders, files in os.walk(root):
        trio.from_thread.check_cancelled()
        paths = {name: os.path.join(folder, name) for name in (*subfolders, *files)}
        denied = {name for name, path in paths.items() if any(d.covers(path) for d in denials)}
        yield from (Path(paths[name]) for name in denied)
        subfolders[:] = [name for name in subfolders if name not in denied]


def _mounts(rules: Rules, network: bool, stand_in: Path) -> list[str]:
    options = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--cap-drop", "ALL"]
    options += ["--unshare-user", "--unshare-pid", "--unshare-ipc"]
    options += ["--new-session", "--die-with-parent"]
    if not network:
        options.append("--unshare-net")
    last = []  # An emptied folder stays writable until what belongs inside it has been mounted.
    for path, access in rules:
        if access != "none":
            options += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
        elif path.is_dir():
            options += ["--tmpfs", str(path)]
            last += ["--remount-ro", str(path)]
        else:
            options += ["--ro-bind", str(stand_in), str(path)]
    return options + last


def seatbelt_profile(rules: Rules, network: bool) -> str:
    lines = [
        "(version 1)",
        "(allow default)",
        "(deny file-write* appleevent-send lsopen job-creation signal)",
        "(allow signal (target same-sandbox))",
        '(allow file-write-data (literal "/dev/null") (subpath "/dev/fd"))',
    ]
    if not network:
        lines.append("(deny network*)")
    for path, access in rules:
        quoted = '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
        if access == "write":
            lines.append(f"(allow file-read-data file-write* (subpath {quoted}))")
            lines.append(f"(deny file-write-unlink (literal {quoted}))")
        elif access == "read":
            lines.append(f"(allow file-read-data (subpath {quoted}))")
            lines.append(f"(deny file-write* (subpath {quoted}))")
        else:
            lines.append(f"(deny file-read-data file-write* (subpath {quoted}))")
            lines.append(f"(deny network-outbound (remote unix-socket (subpath {quoted})))")
    return "\n".join(lines)
