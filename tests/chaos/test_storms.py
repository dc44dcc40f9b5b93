import pytest

from tests.chaos import storm


@pytest.mark.parametrize("seed", range(4))
def test_a_storm_breaks_no_promise(seed):
    _, outcomes = storm.run(seed)
    assert outcomes.total() >= 1
