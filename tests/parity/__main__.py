"""`make parity`: one line for each case, and a count."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from itertools import repeat

from tests.parity import claude_cases, codex_cases, lived_in
from tests.parity.compare import verdict_on
from tests.support.world import BRIDGE

CASES = [*codex_cases.CASES, *claude_cases.CASES, *lived_in.CASES]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.parity", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="cases to run; wildcards work")
    parser.add_argument("--bridge", default=BRIDGE, help="another mcp-agents program to test")
    parser.add_argument("--verbose", action="store_true", help="print all facts and output")
    options = parser.parse_args()
    cases = [case for case in CASES if any(fnmatchcase(case.name, each) for each in options.names)]
    if not cases:
        parser.error("no case has such a name")

    started, failed = time.monotonic(), 0
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        verdicts = pool.map(verdict_on, cases, repeat(options.bridge))
        for case, verdict in zip(cases, verdicts, strict=True):
            failed += bool(verdict.faults)
            word = "FAIL" if verdict.faults else "ok"
            rows = f"; differs by: {', '.join(sorted(verdict.rows))}" if verdict.rows else ""
            print(f"{word:4} {case.name:44} {verdict.compared} facts{rows}", flush=True)
            for fault in verdict.faults:
                print(f"       {fault}", flush=True)
            if options.verbose:
                print(verdict.transcript)
    seconds = time.monotonic() - started
    print(f"{len(cases)} cases, {failed} with an unexplained difference, in {seconds:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
