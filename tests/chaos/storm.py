"""Seeded runs of random work and random faults on the real CLIs, checked against the promises.

    python -m tests.chaos.storm RUNS [FIRST_SEED]

A seed fixes what is done and roughly when. The scheduler has its own say, so a failure may need
a few tries to repeat.
"""

import os
import random
import resource
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import trio

from tests.chaos.agent_storm import AgentStorm
from tests.chaos.browser_storm import BrowserStorm
from tests.support.world import open_world, watch_for_stalls

# Any ten seeds in a row cover them all.
PROVIDERS = ["codex", "claude", "codex-legacy", "browser", *["codex", "codex", "claude"] * 2]


@contextmanager
def few_descriptors():
    """The soft limit of a Mac, which the bridge inherits."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def run(seed):
    """Raises if a promise was broken. The world itself checks that no process survives."""
    provider, storm = PROVIDERS[seed % len(PROVIDERS)], None
    try:
        with few_descriptors(), open_world() as world, watch_for_stalls(world):
            kind = BrowserStorm if provider == "browser" else AgentStorm
            storm = kind(world, random.Random(seed), provider)
            trio.run(storm.run)
    except Exception as error:
        if storm:
            error.add_note(f"seed {seed}: {provider}, {storm.transport}, {storm.faults}")
        raise
    return Counter(storm.faults), storm.outcomes


def attempt(seed):
    try:
        return run(seed)
    except Exception:
        print(f"\nSeed {seed} broke a promise:\n{traceback.format_exc()[-7000:]}", flush=True)
        return Counter(), Counter(["BROKEN PROMISE"])


def main(runs, first=0):
    faults, outcomes = Counter(), Counter()
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count() + 1))) as pool:
        for done, (struck, ended) in enumerate(pool.map(attempt, range(first, first + runs)), 1):
            faults, outcomes = faults + struck, outcomes + ended
            if done % 50 == 0:
                print(f"{done} runs, {outcomes['BROKEN PROMISE']} broken", flush=True)
    print(f"Faults: {dict(faults.most_common())}\nOutcomes: {dict(outcomes.most_common())}")
    print(f"{runs} runs, {outcomes['BROKEN PROMISE']} with a broken promise")
    return bool(outcomes["BROKEN PROMISE"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
