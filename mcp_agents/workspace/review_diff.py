"""The change that a reviewer is shown, and the tree that its findings are checked against."""

import os
import re
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import trio
from msgspec import Struct

from mcp_agents import layout
from mcp_agents.workspace import git
from mcp_agents.workspace.files import PathFilter, holds_home
from mcp_agents.workspace.git import Repository
from mcp_agents.workspace.shell import Shell, open_shell
from mcp_agents.workspace.stand_in import new_stand_in
from mcp_agents.workspace.store import open_scratch

UNTRACKED_BYTES = 16 << 20  # Past this, the larger untracked files are listed without a patch.
PATHS_AT_ONCE = 100
# To see whether a submodule is dirty, git would run in it under the submodule's config.
_DIFF = ("diff", "--raw", "--patch", "-z", "--find-renames", "--ignore-submodules=dirty")
_RAW_ENTRY = re.compile(r":[^\0]* (?:R\d+\0([^\0]+)|[A-Z]\d*)\0([^\0]+)\0")
_ESCAPED = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(character): f"\\{letter}"
    for character, letter in zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True)
}

MayRead = PathFilter


class Span(NamedTuple):
    base: str | None  # None is the empty tree.
    commit: str | None = None  # None is the work tree.
    with_untracked: bool = False  # Uncommitted changes in submodules then count too.


class Diff(Struct):
    """Each path starts at the repository's root."""

    patches: dict[str, str | None] = {}  # None stands for a file that is too large to compare.
    withheld: list[str] = []  # These have changed too, but are denied or ignored.


class Checkout(NamedTuple):
    repository: Repository
    shell: Shell


@asynccontextmanager
async def open_checkout(top: Path) -> AsyncIterator[Checkout]:
    """This and all that takes a `Checkout` may raise `git.FAILURES`. None of it changes a file."""
    async with open_scratch() as scratch, open_shell(scratch, top) as shell:
        if not (repository := await git.discover(top, shell.run)):
            raise git.GitError("it finds no repository")
        yield Checkout(repository, shell)


async def read_diff(checkout: Checkout, span: Span, may_read: MayRead) -> Diff:
    diff = Diff()
    await _Reader(checkout, "", may_read, diff).read(span)
    return diff


class _Reader:
    """Adds one checkout's changes to `diff`. `prefix` is its path, if it is a submodule."""

    def __init__(self, checkout: Checkout, prefix: str, may_read: MayRead, diff: Diff) -> None:
        self._checkout, self._top, self._prefix = checkout, checkout.repository.top, prefix
        self._may_read, self._diff = may_read, diff
        self._ignored: set[str] = set()

    async def read(self, span: Span) -> None:
        stand_in = await new_stand_in(self._checkout.repository, self._checkout.shell)
        status = await stand_in.status()
        self._ignored = {path.rstrip("/") for path in status.ignored}
        # In a repository of dotfiles, all else that the user owns is untracked.
        if span.with_untracked and not holds_home(self._top):
            added = await trio.to_thread.run_sync(self._choose_untracked, status.untracked)
            adding = "update-index", "--add", "--remove", "--replace", "-z", "--stdin"
            await stand_in.run(*adding, paths=added)
        sides = [span.base or await stand_in.run("hash-object", "-t", "tree", os.devnull)]
        sides += [span.commit] if span.commit else []
        prefixes = f"--src-prefix=a/{self._prefix}", f"--dst-prefix=b/{self._prefix}"
        output = await stand_in.run("-c", "core.quotepath=false", *_DIFF, *prefixes, *sides, "--")
        await trio.to_thread.run_sync(self._take, output)
        if span.with_untracked:
            for path in git.gitlinks(await stand_in.run("ls-files", "--stage", "-z")):
                await self._read_submodule(path)

    async def _read_submodule(self, path: str) -> None:
        top, shell = self._top / path, self._checkout.shell
        if layout.is_checkout(top) and (inner := await git.discover_at(top, shell.run)):
            prefix = f"{self._prefix}{path}/"
            reader = _Reader(Checkout(inner, shell), prefix, self._may_read, self._diff)
            await reader.read(Span(inner.head, with_untracked=True))

    def _may_show(self, path: str) -> bool:
        """After `git rm --cached .env`, the patch of that ignored file holds all of it."""
        trio.from_thread.check_cancelled()
        within = map(str, (path, *PurePosixPath(path).parents))
        return self._ignored.isdisjoint(within) and self._may_read(self._top / path)

    def _choose_untracked(self, paths: Iterable[str]) -> list[str]:
        """Those to compare. A repository that is no submodule is not a part of this one."""
        sizes = {}
        for path in paths:
            file = self._top / path
            if path.endswith("/") or git.is_any_placeholder(file):
                continue
            if not self._may_show(path) or not (file.is_symlink() or os.access(file, os.R_OK)):
                self._diff.withheld.append(self._prefix + path)
                continue
            with suppress(FileNotFoundError):
                sizes[path] = file.lstat().st_size
        chosen, room = [], UNTRACKED_BYTES
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= max(sizes[path], 4096)  # Git makes a file for each, however small.
            if room >= 0:
                chosen.append(path)
            else:
                self._diff.patches[self._prefix + path] = None
        return chosen

    def _take(self, output: str) -> None:
        listing, separator, patch = output.partition("\0\0")
        sections: dict[str, str] = {}
        for section in re.split(r"(?m)^(?=diff --git )", f"{patch}\n"):
            header = section.partition("\n")[0]
            # A file that has become a link has two sections.
            sections[header] = sections.get(header, "") + section
        for source, path in _RAW_ENTRY.findall(listing + separator):
            old, new = self._prefix + (source or path), self._prefix + path
            if self._may_show(path) and self._may_show(source or path):
                header = f"diff --git {_quoted(f'a/{old}')} {_quoted(f'b/{new}')}"
                self._diff.patches[new] = sections.get(header)
            elif new not in self._diff.withheld:
                self._diff.withheld.append(new)


def _quoted(path: str) -> str:
    """As git writes it in a patch."""
    escaped = path.translate(_ESCAPED)
    return path if escaped == path else f'"{escaped}"'


async def count_lines(
    top: Path, commit: str | None, paths: Iterable[str], may_read: MayRead
) -> dict[str, int]:
    """The lines of each of these files that exists in the commit, or else in the work tree."""
    allowed = await trio.to_thread.run_sync(list, _readable(top, paths, may_read))
    if not commit:
        return await trio.to_thread.run_sync(_count_in_work_tree, top, allowed)
    counts: dict[str, int] = {}
    if allowed:
        async with open_checkout(top) as checkout:
            stand_in = await new_stand_in(checkout.repository, checkout.shell)
            for start in range(0, len(allowed), PATHS_AT_ONCE):
                within = (f":(literal){path}" for path in allowed[start : start + PATHS_AT_ONCE])
                grep = stand_in.command("grep", "--count", "-z", "-e", "", commit, "--", *within)
                output = await checkout.shell.run(grep._replace(highest_status=1))
                found = re.findall(rf"{commit}:([^\0]+)\0(\d+)", output)
                counts |= {path: int(lines) for path, lines in found}
    return counts


def _readable(top: Path, paths: Iterable[str], may_read: MayRead) -> Iterator[str]:
    for path in paths:
        with suppress(OSError, ValueError):  # A model may name anything.
            if (top / path).resolve().is_relative_to(top) and may_read(top / path):
                yield path


def _count_in_work_tree(top: Path, paths: Iterable[str]) -> dict[str, int]:
    counts = {}
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((top / path).stat().st_mode):
                counts[path] = _lines_in(top / path)
    return counts


def _lines_in(file: Path) -> int:
    lines, chunk = 0, b""
    with file.open("rb") as opened:
        for chunk in iter(partial(opened.read, 1 << 20), b""):
            trio.from_thread.check_cancelled()
            lines += chunk.count(b"\n")
    return lines if chunk.endswith(b"\n") else lines + 1
