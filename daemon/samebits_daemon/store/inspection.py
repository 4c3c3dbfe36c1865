"""Inspects a store without changing it."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from samebits.errors import UnavailableError
from samebits_daemon.store.db.backends import Backend
from samebits_daemon.store.db.database import Database


def revision_of(backend: Backend) -> str | None:
    """Return the schema revision, or None for an empty store. It creates and migrates nothing."""
    try:
        if backend.file and not backend.file.exists():
            return None
        with backend.engine.connect() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            return None if found is None else str(found)
    except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        raise UnavailableError(str(cause).strip().partition("\n")[0]) from error
    finally:
        backend.engine.dispose()


def records_size(database: Database) -> int:
    if file := database.backend.file:
        journal = Path(f"{file}-wal")
        return file.stat().st_size + (journal.stat().st_size if journal.exists() else 0)
    with database.reading() as connection:
        return int(connection.scalar(sa.text("SELECT pg_database_size(current_database())")))
