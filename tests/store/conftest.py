"""A test that takes `store` or `database` is part of the contract, and runs on both databases."""

from contextlib import nullcontext

import pytest

from samebits_daemon.store import Store
from tests.store.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def databases(request):
    """Gives the URLs of empty stores."""
    if request.param == "sqlite":
        return lambda: nullcontext("")
    return request.getfixturevalue("postgres").empty


@pytest.fixture
def database(databases, monkeypatch):
    """Every store that the test or its children open is in this one."""
    with databases() as url:
        monkeypatch.setenv("SAMEBITS_STORE_URL", url)
        yield url


@pytest.fixture
def store(tmp_path, database):
    with Store(tmp_path / "state") as opened:
        yield opened
