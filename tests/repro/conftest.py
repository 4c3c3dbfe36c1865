import pytest

from tests.repro.bare import Bare


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    return Bare(tmp_path_factory.mktemp("bare"))
