import shutil

import pytest

from samebits_daemon.store import Store
from tests.sweep.baseline.stored import Archive


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Copied for each test, which is quicker than migrating."""
    home = tmp_path_factory.mktemp("empty")
    Store(home).close()
    return home


@pytest.fixture
def archive(tmp_path, empty_home, monkeypatch):
    home = shutil.copytree(empty_home, tmp_path / "state")
    monkeypatch.setenv("SAMEBITS_HOME", str(home))
    with Store(home) as store:
        yield Archive(store)
