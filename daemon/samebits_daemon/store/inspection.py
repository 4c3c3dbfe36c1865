"""What can be said of a store without changing it."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from samebits.errors import UnavailableError
from samebits_daemon.store.backends import Backend
from samebits_daemon.store.database import Database
from samebits_daemon.tensors.shelf import Shelf


def revision_of(backend: Backend) -> str | None:
    """None if it holds nothing yet. Unlike opening a store, this neither makes nor migrates it."""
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


class Sizes:
    _database: Database
    tensors: Shelf

    def sizes(self) -> dict[str, int]:
        """In bytes, of its `records` and its `tensors`. It looks at every tensor's file."""
        with self._database.trouble():
            return {"records": self._records_size(), "tensors": sum(self.tensors.sizes().values())}

    def _records_size(self) -> int:
        if file := self._database.backend.file:
            journal = Path(f"{file}-wal")
            return file.stat().st_size + (journal.stat().st_size if journal.exists() else 0)
        with self._database.reading() as connection:
            return int(connection.scalar(sa.text("SELECT pg_database_size(current_database())")))
