"""The connection: transactions, migration on opening, and the one place where SQL errors end."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from samebits.errors import UnavailableError
from samebits_daemon.store.schema import REVISION

T = TypeVar("T")

_BUSY_SECONDS = 60
_migrating = threading.Lock()  # alembic keeps the migration in progress in module globals


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # SQLite makes a waiting writer sleep and retry, so threads queue here instead.
        self._writer = threading.Lock()
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure)
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def trouble(self) -> Iterator[None]:
        """Turn a failure of the database, or of its folder, into UnavailableError."""
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            raise UnavailableError(f"cannot use the store {self.path}: {cause}") from error

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One snapshot, which blocks no writer."""
        with self.trouble(), self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._writer, self.trouble(), self._engine.begin() as connection:
            # A transaction that starts by reading fails at once, without waiting, if another
            # process writes before it does.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _open(self) -> None:
        with self.trouble():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Switching to WAL ignores the busy timeout, so openers take turns.
            with self.path.with_suffix(".lock").open("a") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                if not self._is_current():
                    self._migrate()

    def _is_current(self) -> bool:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return False
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found is not None and found > REVISION:
            raise UnavailableError(
                f"the store {self.path} was written by a newer samebits (its revision is {found},"
                f" and this one reads up to {REVISION}): upgrade samebits, or set SAMEBITS_HOME"
                " to another folder"
            )
        return bool(found == REVISION)

    def _migrate(self) -> None:
        # Imported late: it costs more than everything else that a reading command does.
        from alembic import command
        from alembic.config import Config

        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        scripts = str(Path(__file__).with_name("migrations"))
        with _migrating, self.writing() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", scripts.replace("%", "%%"))
            command.upgrade(config, REVISION)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # With WAL, a killed process loses nothing and a power cut only the last moments.
    connection.execute("PRAGMA synchronous = NORMAL")


def _upsert(table: sa.Table, columns: Iterable[str], by: Sequence[str] = ()) -> sa.Insert:
    by = by or [column.name for column in table.primary_key]
    insert = sqlite.insert(table)  # PostgreSQL's takes the same calls
    if others := {name: insert.excluded[name] for name in columns if name not in by}:
        return insert.on_conflict_do_update(index_elements=by, set_=others)
    return insert.on_conflict_do_nothing(index_elements=by)


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Mapping[str, Any]],
    by: Sequence[str] = (),
) -> None:
    """Insert rows, updating those that match on `by` (by default the primary key)."""
    if rows:
        connection.execute(_upsert(table, rows[0], by), rows)


@cache
def _upsert_text(table: sa.Table) -> str:
    return str(_upsert(table, table.columns.keys()).compile(dialect=sqlite.dialect()))


def upsert_in_bulk(connection: sa.Connection, table: sa.Table, rows: list[tuple[Any, ...]]) -> None:
    """Whole rows of plain values, straight to the driver: several times as fast as `upsert`."""
    if rows:
        connection.exec_driver_sql(_upsert_text(table), rows)


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Slices that fit in one `IN (...)`."""
    return (items[start : start + size] for start in range(0, len(items), size))
