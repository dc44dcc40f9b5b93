import random
from collections import Counter

import trio

from tests.chaos import faults


class Storm:
    """What a storm on any provider keeps track of."""

    def __init__(self, world, chance, provider):
        self.world, self.random, self.provider = world, chance, provider
        self.transport = "stdio"
        self.client = None
        self.faults, self.outcomes = [], Counter()
        self.cancelled = {}  # For each request: how many frames had come when its cancel was read.
        self.cut_off = False
        self.under_way = trio.Event()

    def fork_chance(self):
        """Each task has its own, so that the scheduler does not decide who draws what."""
        return random.Random(self.random.random())

    def start_faults(self, nursery, chosen):
        for fault in chosen:
            nursery.start_soon(faults.strike, self, fault, self.random.uniform(0.1, 1.8))

    def check_answers(self):
        frames = self.client.frames
        answers = Counter(frame["id"] for frame in frames if "method" not in frame)
        assert all(count == 1 for count in answers.values()), "a request was answered twice"
        for request_id, position in self.cancelled.items():
            late = [frame for frame in frames[position:] if frame.get("id") == request_id]
            assert not late, "a request was answered after its cancel"
        if "moved package" not in self.faults:
            assert "Traceback" not in self.client.stderr, self.client.stderr
