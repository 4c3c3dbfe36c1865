import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from samebits import UnavailableError
from samebits_daemon.store import Store, default_home, schema
from tests.store import examples


def shape(engine):
    inspector = sa.inspect(engine)
    with engine.connect() as connection:
        sql = dict(connection.exec_driver_sql("SELECT name, sql FROM sqlite_master").all())
    return {
        name: (
            [(c["name"], str(c["type"]), c["nullable"]) for c in inspector.get_columns(name)],
            inspector.get_pk_constraint(name)["constrained_columns"],
            "WITHOUT ROWID" in sql[name],
            "AUTOINCREMENT" in sql[name],
        )
        for name in schema.metadata.tables
    }


def test_migrations_give_the_declared_schema(store):
    migrated = store._database.backend.engine
    with migrated.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    if migrated.name == "sqlite":
        declared = sa.create_engine("sqlite://")
        schema.metadata.create_all(declared)
        assert shape(migrated) == shape(declared)
    scripts = ScriptDirectory(str(Path(schema.__file__).with_name("migrations")))
    assert scripts.get_heads() == [schema.REVISION]


def test_opening_a_current_store_imports_nothing_heavy(store):
    script = (
        "import sys, pathlib; from samebits_daemon.store import Store;"
        "Store(pathlib.Path(sys.argv[1])).close();"
        "print(*{'alembic', 'numpy', 'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store.home]).strip() == b""


def test_a_newer_store_is_refused_untouched(tmp_path):
    Store(tmp_path).close()
    path = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(UnavailableError, match=r"newer samebits.*9999"):
        Store(tmp_path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database " * 100)
    with pytest.raises(UnavailableError, match=r"store\.sqlite: file is not a database"):
        Store(tmp_path)
    with pytest.raises(UnavailableError, match="cannot use the store"):
        Store(tmp_path / "store.sqlite" / "below")


def test_first_opens_that_race_all_succeed(tmp_path, database):
    def use(number):
        with Store(tmp_path / "é 100%?#") as store:
            store.sweeps.create_sweep(examples.sweep(f"s{number}"), examples.PLAN)
            for revision in range(20):
                store.sweeps.save_sweep(examples.sweep(f"s{number}", revision=revision))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, range(8)))
    with Store(tmp_path / "é 100%?#") as store:
        assert [sweep.revision for sweep in store.sweeps.list_sweeps()] == [19] * 8


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SAMEBITS_HOME": "/own", "XDG_STATE_HOME": "/xdg"}, "/own"),
        ({"SAMEBITS_HOME": "~/own"}, "/user/own"),
        ({"XDG_STATE_HOME": "/xdg"}, "/xdg/samebits"),
        ({"XDG_STATE_HOME": "relative"}, "/user/.local/state/samebits"),
        ({}, "/user/.local/state/samebits"),
    ],
)
def test_default_home(monkeypatch, variables, expected):
    for name, value in ({"SAMEBITS_HOME": "", "XDG_STATE_HOME": ""} | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", "/user")
    assert default_home() == Path(expected)
