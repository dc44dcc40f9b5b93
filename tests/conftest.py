import signal
import sys

import pytest
from hypothesis import settings

from tests.support.processes import build_mac_model
from tests.support.world import CODEX, OLD_CODEX, installed, open_world, watch_for_stalls

# A shell starts background commands with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if sys.platform != "linux":
        elsewhere = [item for item in items if item.get_closest_marker("linux")]
        config.hook.pytest_deselected(items=elsewhere)
        items[:] = [item for item in items if item not in elsewhere]


@pytest.fixture
def world():
    with open_world() as world, watch_for_stalls(world):
        yield world


@pytest.fixture(params=["modern", "legacy"])
def era(request):
    return request.param


@pytest.fixture(params=[CODEX, OLD_CODEX])
def each_codex(request, world):
    """Runs the test on the current and on the oldest supported Codex."""
    world.link("codex", installed(request.param))
    return request.param


@pytest.fixture(scope="session")
def mac_model(tmp_path_factory):
    return build_mac_model(tmp_path_factory.mktemp("mac-model"))


@pytest.fixture(params=["native", pytest.param("mac-model", marks=pytest.mark.linux)])
def process_model(request, world, monkeypatch):
    """Runs the test on this system as it is, and on Linux again with the Mac's model imposed."""
    if request.param == "mac-model":
        for name, value in request.getfixturevalue("mac_model").items():
            world.env[name] = value
            monkeypatch.setenv(name, value)  # The keepers of this very process inherit it.
    return request.param
