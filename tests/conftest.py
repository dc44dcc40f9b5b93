import signal

import pytest
from hypothesis import settings

from tests.support.world import CODEX, OLD_CODEX, installed, open_world

# A shell starts background commands with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def world():
    with open_world() as world:
        yield world


@pytest.fixture(params=["modern", "legacy"])
def era(request):
    return request.param


@pytest.fixture(params=[CODEX, OLD_CODEX])
def each_codex(request, world):
    """Runs the test on the current and on the oldest supported Codex."""
    world.link("codex", installed(request.param))
    return request.param
