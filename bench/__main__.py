"""Measure the installed release, and print the tables of docs/benchmarks.md."""

import argparse
import gc
import os
import platform
import sys
import time
import traceback

import trio

from bench import load, measure, servers, starts, terminal, tools, turns, work
from tests.support.world import CLAUDE, CODEX, open_world

SECTION_SECONDS = 600
TARGETS = (
    *(starts.launch, work.first, work.warm, work.late, work.claude, work.commands),
    *(starts.loaded, starts.stored),
    *(turns.events, turns.large, turns.cancel, turns.detach, turns.changes),
    *(load.polling, load.soak, turns.cost),
    terminal.terminal,
)
SECTIONS = {section.__name__: section for section in TARGETS} | tools.SECTIONS


async def run(section, world):
    servers.equip(world)
    with trio.fail_after(SECTION_SECONDS):
        return [row async for row in section(world)]


def main():
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=measure.most_rounds, help="at most so many")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]}; there are {', '.join(SECTIONS)}")
    if not servers.RELEASE.exists():
        parser.error("the release and the peers are not installed; run `make bench`")
    measure.most_rounds = max(options.rounds, 1)

    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load "
        f"{os.getloadavg()[0]:.1f} at the start. Python {platform.python_version()}, "
        f"{CODEX}, {CLAUDE}, {servers.SWARM}, {servers.NODE_PEER}.",
        flush=True,
    )
    rows, failed = [], []
    gc.disable()  # A pause in the client would be charged to the server.
    for name in options.names or SECTIONS:
        start = time.monotonic()
        try:
            with open_world() as world:
                rows += trio.run(run, SECTIONS[name], world)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        gc.collect()
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    for kind in (measure.Row, tools.ToolRow, terminal.CommandRow):
        if cells := [row.cells() for row in rows if isinstance(row, kind)]:
            print(f"\n{measure.markdown(kind.HEADINGS, cells)}")
    return f"\nThese sections failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
