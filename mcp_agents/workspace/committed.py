"""What clean files held before a turn. It is copied out of git, which may later drop it.

Git stores a file converted: with other line ends, in another encoding, or as an LFS pointer. The
index has the size that the file had on disk, and that shows which form it was in.
"""

import io
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import trio

from mcp_agents.workspace.git import Repository, nul_separated
from mcp_agents.workspace.shell import Shell, read_output
from mcp_agents.workspace.stand_in import StandIn
from mcp_agents.workspace.status import Tracked
from mcp_agents.workspace.store import Blobs
from mcp_agents.workspace.versions import BYTES_PER_SNAPSHOT, Version

PATHS_IN_ARGV = 100  # For more, to list the whole index is quicker.
_SIZE = re.compile(r"([^\0]+)\0(?:  .*\n){4}  size: (\d+).*\n?")
_LFS_POINTER = re.compile(rb"version https://git-lfs.*\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_BARE_NEWLINE = re.compile(rb"(?<!\r)\n")


def with_crlf(text: bytes) -> bytes:
    return _BARE_NEWLINE.sub(b"\r\n", text)


async def read_committed(
    git: StandIn, shell: Shell, blobs: Blobs, files: Mapping[str, Tracked]
) -> dict[str, Version]:
    """A file that git no longer has, or that is past the limit, gets no blob."""
    named = list(files) if len(files) <= PATHS_IN_ARGV else []
    listing = git.command("--literal-pathspecs", "ls-files", "--debug", "-z", "--", *named)
    (output,) = await shell.run_together(listing)
    sizes = await trio.to_thread.run_sync(_choose, output, files)
    names = "".join(f"{files[path].blob}\n" for path in sizes).encode()
    (output,) = await shell.run_together(git.command("cat-file", "--batch", stdin=names))
    storage = git.repository.lfs_storage
    found, converted = await trio.to_thread.run_sync(_keep_batch, output, sizes, storage, blobs)
    if converted:
        place = shell.new_file()
        checkout = "checkout-index", f"--prefix={place}/", "-z", "--stdin"
        await shell.run(git.command(*checkout, stdin=nul_separated(converted)))
        for path in converted:
            found[path] = await trio.to_thread.run_sync(_keep_file, place / path, blobs)
    modes = await trio.to_thread.run_sync(_modes_on_disk, git.repository, files)
    versions = {path: Version(mode) for path, mode in modes.items()}
    for path, (blob, size) in found.items():
        versions[path] = Version(modes[path], size, blob)
    return versions


def _modes_on_disk(repository: Repository, files: Mapping[str, Tracked]) -> dict[str, int]:
    """Where git is told to disregard a mode, the one that the file has now is the best guess."""
    heeds_mode = {
        stat.S_IFREG: repository.is_set("core.filemode", default=True),
        stat.S_IFLNK: repository.is_set("core.symlinks", default=True),
    }
    modes = {path: tracked.mode for path, tracked in files.items()}
    for path, mode in modes.items():
        if not heeds_mode.get(stat.S_IFMT(mode), True):
            modes[path] = stat.S_IFREG | (mode & 0o777 or 0o644)
            with suppress(OSError):
                if stat.S_ISREG(now := os.lstat(repository.top / path).st_mode):
                    modes[path] = now
    return modes


def _choose(listing: Path, files: Mapping[str, Tracked]) -> dict[str, int]:
    """The size on disk of each file that fits in a snapshot, smallest first."""
    entries = (found.groups() for found in _SIZE.finditer(read_output(listing)))
    chosen, room = {}, BYTES_PER_SNAPSHOT
    for size, path in sorted((int(size), path) for path, size in entries if path in files):
        if size <= room:
            room -= size
            chosen[path] = size
    return chosen


def _keep_file(path: Path, blobs: Blobs) -> tuple[str, int]:
    if path.is_symlink():
        return blobs.add(io.BytesIO(os.fsencode(os.readlink(path))))
    with path.open("rb") as content:
        return blobs.add(content)


def _keep_batch(
    batch: Path, sizes: Mapping[str, int], lfs_storage: Path, blobs: Blobs
) -> tuple[dict[str, tuple[str, int]], list[str]]:
    """Returns the blobs by path, and the paths that git must convert."""
    found, converted = {}, []
    with batch.open("rb") as objects:
        for path, size in sizes.items():
            trio.from_thread.check_cancelled()
            if (length := objects.readline().split()[-1]) == b"missing":
                continue
            content = objects.read(int(length))
            objects.readline()
            if len(content) == size:
                found[path] = blobs.add(io.BytesIO(content))
            elif pointer := _LFS_POINTER.match(content):
                name = pointer[1].decode()
                if (large := lfs_storage / "objects" / name[:2] / name[2:4] / name).is_file():
                    found[path] = _keep_file(large, blobs)
            elif len(crlf := with_crlf(content)) == size:
                found[path] = blobs.add(io.BytesIO(crlf))
            else:
                converted.append(path)
    return found, converted
