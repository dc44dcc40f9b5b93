import pytest

from tests.support.checkouts import open_project


@pytest.fixture
def project(tmp_path):
    with open_project(tmp_path.resolve()) as project:
        yield project
