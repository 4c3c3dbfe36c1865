"""All that differs between SQLite and PostgreSQL."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from samebits.errors import InvalidRequestError

_BUSY_SECONDS = 60
_WRITER = 0x73616D6562697473  # the advisory lock that PostgreSQL's writers take: "samebits"


class Backend(Protocol):
    name: str  # for messages: it holds no password
    engine: sa.Engine
    file: Path | None  # the database file, if it is on this machine
    begin_reading: str
    begin_writing: str  # locks out other writers, so what it has read stays true until it commits

    def prepare(self) -> None:
        """Called before a migration, outside any transaction."""


class Sqlite:
    begin_reading = "BEGIN"
    # A transaction that starts by reading fails at once, without waiting, if another process
    # writes before it does.
    begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.file: Path | None = path
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        sa.event.listen(self.engine, "connect", self._configure)

    @staticmethod
    def _configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        # With WAL, a killed process loses nothing and a power cut only the last moments.
        connection.execute("PRAGMA synchronous = NORMAL")
        # KiB: a page or more for each row of `lanes`
        connection.execute("PRAGMA cache_size = -16384")

    def prepare(self) -> None:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")


class Postgres:
    file: Path | None = None
    begin_reading = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_writing = f"SELECT pg_advisory_xact_lock({_WRITER})"

    def __init__(self, url: sa.URL) -> None:
        if find_spec("psycopg") is None:
            raise InvalidRequestError(
                "a PostgreSQL store needs the `postgres` extra.\n"
                "In a checkout of samebits, run: pip install '.[postgres]'"
            )
        self.name = url.set(query={}).render_as_string(hide_password=True)
        # Without these, a server that vanishes blocks its callers for a quarter of an hour.
        timeouts = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
        self.engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query}),
            isolation_level="READ COMMITTED",
            client_encoding="utf8",
            pool_pre_ping=True,
            max_overflow=15,
            pool_timeout=_BUSY_SECONDS,
        )

    def prepare(self) -> None:
        """Nothing to do."""


def parse_url(text: str) -> sa.URL:
    """Raises InvalidRequestError. The message never quotes the URL, which may hold a password."""
    forms = "write postgresql://USER:PASSWORD@HOST/DATABASE, or sqlite:////PATH/TO/FILE"
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidRequestError(f"the store's URL cannot be read: {forms}") from None
    kind = url.get_backend_name()
    if kind not in ("postgresql", "postgres", "sqlite"):
        raise InvalidRequestError(f"a store cannot be kept in {kind!r}: {forms}")
    if kind == "sqlite" and url.database in (None, "", ":memory:"):
        raise InvalidRequestError(f"the store's URL names no file: {forms}")
    if "@" in (url.host or ""):
        raise InvalidRequestError("in the store's URL, write an @ in the password as %40")
    return url


def backend_for(home: Path, text: str) -> Backend:
    if not text:
        return Sqlite(home / "store.sqlite")
    url = parse_url(text)
    return Sqlite(home / str(url.database)) if url.get_backend_name() == "sqlite" else Postgres(url)


@contextmanager
def open_lock(home: Path) -> Iterator[None]:
    """Let one process open the store at a time: switching to WAL ignores the busy timeout."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / "store.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
