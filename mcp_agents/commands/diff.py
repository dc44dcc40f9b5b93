"""`mcp-agents diff JOB [PATH...]`: one job's own patch, fit for `git apply`."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from mcp_agents import children, workspace
from mcp_agents.commands import display, terminal
from mcp_agents.commands.parser import Parser, not_blank
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store
from mcp_agents.workspace.recording import MayRead, find_record
lazy from mcp_agents.turns import guard
lazy from mcp_agents.turns.threads import Policy

COLOURS = {"+": 32, "-": 31, "@": 36, "d": 1}  # These are ANSI codes, by a line's first character.


def _what_an_agent_may_read(job: Record, store: Store, codex_root: str | None) -> MayRead:
    root, settings = terminal.repository_of(store), terminal.settings_for(store, codex_root)
    return guard.terms_for(Policy(cwd=job.cwd or str(root)), root, settings).may_read


async def _show(options: argparse.Namespace, jobs: terminal.Jobs) -> None:
    job, store = await jobs.locate(options.job)
    may_read = None
    if not terminal.is_a_person():
        may_read = _what_an_agent_may_read(job, store, options.codex_state_root)
    paths = await from_the_top(job, options.paths)
    async with workspace.open_patch(job.id, paths, may_read) as patch:
        if sys.stdout.isatty():
            _print_coloured(children.printable(patch.file.read_bytes().decode(errors="replace")))
        else:
            with patch.file.open("rb") as content:
                shutil.copyfileobj(content, sys.stdout.buffer)
        sys.stdout.flush()
    for warning in patch.warnings:
        display.note(f"warning: {warning}")


async def from_the_top(job: Record, paths: Sequence[str]) -> list[str]:
    """As in git, a path starts where the user is, if that is in the job's workspace."""
    if not paths:
        return []
    changes, here = await find_record(job.id), Path.cwd()
    for top in (changes.top, changes.origin):
        if here.is_relative_to(top):
            return [os.path.relpath(path, top) for path in paths]
    return list(paths)


def _print_coloured(patch: str) -> None:
    colours = {} if os.environ.get("NO_COLOR") else COLOURS
    for line in patch.split("\n")[:-1]:
        print(f"\x1b[{colours[line[0]]}m{line}\x1b[m" if line[:1] in colours else line)


def add_job_and_paths(parser: Parser) -> None:
    add = parser.add_argument
    add("job", metavar="JOB", help=terminal.JOB_HELP)
    add("paths", nargs="*", type=not_blank, metavar="PATH", help="only this file or folder")


def main(arguments: list[str]) -> int:
    about = "Print what one job changed. Into a pipe or a file it goes as `git apply` needs it."
    parser = Parser("diff", about)
    add_job_and_paths(parser)
    return terminal.run(parser, arguments, _show)
