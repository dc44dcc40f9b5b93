"""Git's patches, line counts and merges, for versions in our store. No repository takes part."""

import io
import os
import stat
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio

from mcp_agents.workspace.committed import with_crlf
from mcp_agents.workspace.git import NO_CONFIG, nul_separated, only_settings
from mcp_agents.workspace.shell import Command, GitError, Shell
from mcp_agents.workspace.store import Blobs
from mcp_agents.workspace.versions import Change, Version

LARGEST_TEXT = 8 << 20  # A larger file is neither counted nor merged.
SMALL_TEXT = 256 << 10  # To go through more than this takes longer than to start git.
_SETTINGS = {"core.attributesfile": os.devnull, "core.protectntfs": "false"}


def _git(shell: Shell, *arguments: str, stdin: bytes = b"", highest_status: int = 0) -> Command:
    env = only_settings(_SETTINGS) | NO_CONFIG | {"GIT_DIR": str(shell.scratch / "patches.git")}
    return Command(["git", *arguments], shell.scratch, env, stdin, highest_status)


def _text(version: Version, blobs: Blobs) -> bytes | None:
    """None for what git would call binary."""
    if not version.blob or version.size > LARGEST_TEXT:
        return None
    content = blobs.path(version.blob).read_bytes()
    return None if b"\0" in content[:8000] else content


async def count_lines(changes: Sequence[Change], shell: Shell, blobs: Blobs) -> None:
    """Fill in `lines` for each change of a text file."""
    old, new = shell.new_file(), shell.new_file()
    if await trio.to_thread.run_sync(_count_or_pair, changes, old, new, blobs):
        options = "--no-index", "--numstat", "--no-renames", "-z", old.name, new.name
        output = await shell.run(_git(shell, "diff", *options, highest_status=1))
        words = output.split("\0")  # Each file has its counts, its old path and its new path.
        for counts, name in zip(words[:-1:3], words[2::3], strict=True):
            added, removed = counts.split()
            if added != "-":
                changes[int(os.path.basename(name))].lines = int(added), int(removed)


def _count_or_pair(changes: Sequence[Change], old: Path, new: Path, blobs: Blobs) -> bool:
    """Link the versions that git must compare into two folders, and say whether there are any."""
    has_pairs = False
    for number, change in enumerate(changes):
        trio.from_thread.check_cancelled()
        before, after = change.before, change.after
        if before and after and before.blob and before.blob == after.blob:
            change.lines = 0, 0
            continue
        old_text, new_text = (_text(each, blobs) if each else b"" for each in (before, after))
        if old_text is None or new_text is None:
            continue
        if not (before and after):
            change.lines = _line_count(new_text), _line_count(old_text)
        elif counts := _count_one_block(old_text, new_text):
            change.lines = counts
        else:
            has_pairs = True
            for folder, version in ((old, before), (new, after)):
                folder.mkdir(exist_ok=True)
                os.link(blobs.path(version.blob), folder / str(number))
    return has_pairs


def _line_count(text: bytes) -> int:
    ends = text.count(b"\n")
    return ends + 1 if text and not text.endswith(b"\n") else ends


def _count_one_block(old_text: bytes, new_text: bytes) -> tuple[int, int] | None:
    """The lines added and removed, if one block was replaced whole. That takes no diff."""
    if len(old_text) + len(new_text) > SMALL_TEXT:
        return None
    old, new = (deque(io.BytesIO(text)) for text in (old_text, new_text))
    while old and new and old[0] == new[0]:
        old.popleft()
        new.popleft()
    while old and new and old[-1] == new[-1]:
        old.pop()
        new.pop()
    return (len(new), len(old)) if set(old).isdisjoint(new) else None


async def write_patch(
    changes: Sequence[Change], shell: Shell, blobs: Blobs, *, binary: bool
) -> Path:
    """The file with a patch of kept changes. With `binary`, `git apply` makes all of them."""
    await shell.run(_git(shell, "init", "--quiet", "--bare", "--template="))
    versions = [each for change in changes for each in (change.before, change.after) if each]
    names = sorted({version.blob for version in versions})
    hashing = _git(shell, "hash-object", "-w", "--no-filters", "--stdin-paths")
    hashing = hashing._replace(cwd=blobs.path(""), stdin="\n".join(names).encode())
    objects = dict(zip(names, (await shell.run(hashing)).split() if names else [], strict=True))
    trees = []
    for side in ({c.path: c.before for c in changes}, {c.path: c.after for c in changes}):
        entries = nul_separated(
            f"{version.git_mode:o} {objects[version.blob]}\t{path}"
            for path, version in side.items()
            if version
        )
        (shell.scratch / "patches.git/index").unlink(missing_ok=True)
        await shell.run(_git(shell, "update-index", "-z", "--index-info", stdin=entries))
        trees.append(await shell.run(_git(shell, "write-tree")))
    options = ["--patch", "--binary"] if binary else ["--patch"]
    # `git apply` takes a renamed link to be still there, and makes no folder in its place.
    if not any(c.before and stat.S_ISLNK(c.before.mode) and not c.after for c in changes):
        options.append("--find-renames=100%")
    command = _git(shell, "-c", "core.quotepath=false", "diff-tree", *options, *trees)
    (patch,) = await shell.run_together(command)
    return patch


async def merge(
    base: Version, ours: Version, theirs: Version, shell: Shell, blobs: Blobs
) -> Version | None:
    """`ours`, with the change from `base` to `theirs` made in it. None if the two clash."""
    if not all(stat.S_ISREG(each.mode) and each.blob for each in (base, ours, theirs)):
        return None
    mode = ours.mode
    if base.git_mode != theirs.git_mode:
        mode = with_executable_bit(ours.mode, theirs)
    if theirs.blob in (base.blob, ours.blob):
        return msgspec.structs.replace(ours, mode=mode)
    if ours.blob == base.blob:
        return Version(mode, theirs.size, theirs.blob)
    files = await trio.to_thread.run_sync(_merge_inputs, (ours, base, theirs), blobs)
    if not files:
        return None
    try:
        (output,) = await shell.run_together(_git(shell, "merge-file", "--stdout", *files))
    except GitError:
        return None
    with output.open("rb") as merged:
        blob, size = await trio.to_thread.run_sync(blobs.add, merged)
    return Version(mode, size, blob)


def _merge_inputs(versions: Sequence[Version], blobs: Blobs) -> list[str]:
    texts = [text for each in versions if (text := _text(each, blobs)) is not None]
    if len(texts) < len(versions):
        return []
    ours, base, theirs = texts
    names = [version.blob for version in versions]
    if b"\r\n" in ours and ours == with_crlf(ours) and b"\r\n" not in base:
        # An editor or a checkout has changed every line's end since, which is no clash.
        names[1:] = [blobs.add(io.BytesIO(with_crlf(text)))[0] for text in (base, theirs)]
    return [str(blobs.path(name)) for name in names]


def with_executable_bit(mode: int, model: Version) -> int:
    """`mode`, executable by its readers if `model` is executable, and else by nobody."""
    if bool(mode & stat.S_IXUSR) == bool(model.mode & stat.S_IXUSR):
        return mode
    return mode | (mode & 0o444) >> 2 if model.mode & stat.S_IXUSR else mode & ~0o111
