"""The database connection: transactions, migration on opening, and translation of SQL errors."""

import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from samebits.errors import UnavailableError
from samebits_daemon.store.db.backends import backend_for, open_lock
from samebits_daemon.store.db.disk_reserve import DiskReserve
from samebits_daemon.store.schema import REVISION

T = TypeVar("T")

_ROWS_AT_ONCE = 200
_migrating = threading.Lock()  # alembic keeps the migration in progress in module globals


class StoreError(UnavailableError):
    """A failure that may be temporary: the database is unreachable, or its disk is `full`."""

    def __init__(self, message: str, *, full: bool = False) -> None:
        super().__init__(message)
        self.full = full


class Database:
    def __init__(self, home: Path, url: str) -> None:
        self.backend = backend_for(home, url)
        self._engine = self.backend.engine
        # SQLite makes a waiting writer sleep and retry, so threads queue here instead.
        self._writer = threading.Lock()
        self._thread = threading.local()  # holds the thread's open `writing` connection
        self.reserve = DiskReserve(self.backend.file.parent if self.backend.file else home)
        try:
            try:
                self._open(home)
            except StoreError as error:
                if not error.full:
                    raise
                self.close()
                self._open(home)  # the disk reserve has now been freed
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def trouble(self) -> Iterator[None]:
        """Turn a failure of the database, or of its folder, into StoreError."""
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            reason = str(cause).strip().partition("\n")[0]
            if full := self.reserve.free_if_disk_full(cause):
                reason = "its disk is full. Free some space, as `samebits prune` does"
            message = f"cannot use the store {self.backend.name}: {reason}"
            raise StoreError(message, full=full) from error

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Read from one snapshot, without blocking writers."""
        with self.trouble(), self._engine.connect() as connection:
            connection.exec_driver_sql(self.backend.begin_reading)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Write in one transaction. A nested call in the same thread joins the outer one."""
        if outer := getattr(self._thread, "connection", None):
            yield outer
            return
        with self._writer, self.trouble(), self._engine.begin() as connection:
            connection.exec_driver_sql(self.backend.begin_writing)
            self._thread.connection = connection
            try:
                yield connection
            finally:
                self._thread.connection = None

    def _open(self, home: Path) -> None:
        with self.trouble(), open_lock(home):
            if not self._is_current():
                self._migrate()

    def _is_current(self) -> bool:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return False
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found is not None and found > REVISION:
            raise UnavailableError(
                f"the store {self.backend.name} was written by a newer samebits (its revision is"
                f" {found}, and this one reads up to {REVISION}): upgrade samebits, or choose"
                " another store"
            )
        return bool(found == REVISION)

    def _migrate(self) -> None:
        # Imported late, since it takes longer than all the rest of a read-only command.
        from alembic import command
        from alembic.config import Config

        self.backend.prepare()
        scripts = str(Path(__file__).parents[1] / "migrations")
        with _migrating, self.writing() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", scripts.replace("%", "%%"))
            command.upgrade(config, REVISION)


def _upsert(dialect: str, table: sa.Table, columns: Iterable[str], by: Sequence[str] = ()) -> Any:
    by = by or [column.name for column in table.primary_key]
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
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
        connection.execute(_upsert(connection.dialect.name, table, rows[0], by), rows)


@cache
def _one_row(dialect: str, table: sa.Table, columns: tuple[str, ...]) -> str:
    style = {"sqlite": "qmark", "postgresql": "format"}[dialect]
    positional = import_module(f"sqlalchemy.dialects.{dialect}").dialect(paramstyle=style)
    statement = table.insert().inline() if columns else _upsert(dialect, table, table.c.keys())
    return str(statement.compile(dialect=positional, column_keys=list(columns) or None))


def _for_rows(text: str, rows: int) -> str:
    return re.sub(r"(?<=VALUES )\(.*?\)", lambda row: ", ".join([row[0]] * rows), text)


def upsert_in_bulk(connection: sa.Connection, table: sa.Table, rows: list[tuple[Any, ...]]) -> None:
    """Pass whole rows of plain values straight to the driver: several times as fast as `upsert`."""
    _in_bulk(connection, table, (), rows)


def append_in_bulk(connection: sa.Connection, table: sa.Table, rows: list[tuple[Any, ...]]) -> None:
    """Like `upsert_in_bulk`, for rows without the first column, which the database numbers."""
    _in_bulk(connection, table, tuple(table.c.keys())[1:], rows)


def _in_bulk(
    connection: sa.Connection,
    table: sa.Table,
    columns: tuple[str, ...],
    rows: list[tuple[Any, ...]],
) -> None:
    text = _one_row(connection.dialect.name, table, columns)
    if connection.dialect.name == "sqlite":
        # sqlite3 releases the GIL for each statement and must wait to get it back, so use few.
        for some in chunks(rows, _ROWS_AT_ONCE):
            connection.exec_driver_sql(_for_rows(text, len(some)), tuple(chain.from_iterable(some)))
    elif rows:
        connection.exec_driver_sql(text, rows)


def plain_rows(
    connection: sa.Connection, query: sa.Executable, values: Mapping[str, Any] | None = None
) -> Sequence[Any]:
    """Tuples straight from the driver, for a query whose columns need no conversion."""
    with connection.execute(query, values) as result:
        return list(result.cursor.fetchall())


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Split the items into slices that fit in one `IN (...)`."""
    return (items[start : start + size] for start in range(0, len(items), size))
