import pytest

from tests.support.in_process import bridge_opener


@pytest.fixture
def open_bridge(tmp_path, monkeypatch):
    return bridge_opener(tmp_path, monkeypatch)
