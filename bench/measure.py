"""Timing, memory and the rows of the report."""

import statistics
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
import trio

MIB = 1 << 20
SETTLING = 0.05  # What one contender leaves running must not be charged to the next.
most_rounds = 1000  # `--rounds` lowers this.


class Row(NamedTuple):
    """`ours` is judged against `basis`. A row with no `most` or `least` only informs."""

    measure: str
    ours: float
    basis: float
    unit: str
    against: str
    most: float | None = None  # This is the highest ratio that meets the target.
    least: float | None = None

    HEADINGS = ("Measure", "Ours", "Compared with", "Ratio", "Target", "Verdict")

    def cells(self):
        ratio, target, verdict = self.ours / self.basis, "", ""
        if self.most is not None:
            target, verdict = f"≤ {self.most:.2f}", "met" if ratio <= self.most else "MISSED"
        if self.least is not None:
            target, verdict = f"≥ {self.least:.2f}", "met" if ratio >= self.least else "MISSED"
        ours, basis = (f"{figure(value)} {self.unit}" for value in (self.ours, self.basis))
        return self.measure, ours, f"{basis}: {self.against}", f"{ratio:.2f}", target, verdict


def figure(value):
    return f"{value:,.1f}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"


def markdown(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


class Samples(defaultdict):
    """Lists of measurements by name."""

    def __init__(self):
        super().__init__(list)

    @contextmanager
    def timing(self, name):
        """Record how many milliseconds the block takes."""
        start = time.perf_counter()
        yield
        self[name].append(1000 * (time.perf_counter() - start))


async def race(rounds, contenders):
    """Run each `contender(samples)` once a round, and return the medians of what they record.

    The order rotates, and a first round that warms the caches is left out.
    """
    samples = Samples()
    for number in range(1 + min(rounds, most_rounds)):
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            await contender(samples if number else Samples())
            await trio.sleep(SETTLING)
    return {name: statistics.median(values) for name, values in samples.items()}


def memory(pid):
    """Resident MiB of a server and its keepers, which are ours too. The CLIs are left out."""
    server = psutil.Process(pid)
    total = server.memory_info().rss
    for child in server.children():
        with suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss if "keeper" in " ".join(child.cmdline()) else 0
    return total / MIB
