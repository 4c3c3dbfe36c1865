"""Who is running a sweep: whoever holds its file lock, which the kernel frees on any death."""

import fcntl
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa
import xxhash

from samebits_daemon.store.backends import Backend, Postgres


class Ownership:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, IO[str]] = {}
        self._guard = threading.RLock()

    def _path(self, sweep_id: str) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(sweep_id.encode())

    def take(self, sweep_id: str) -> bool:
        """False if the sweep has an owner, even this one."""
        self._folder.mkdir(exist_ok=True)
        with self._guard:
            if sweep_id in self._held:
                return False
            file = self._path(sweep_id).open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                file.close()
                if isinstance(error, BlockingIOError):
                    return False
                raise
            self._held[sweep_id] = file
            return True

    def retire(self, sweep_id: str) -> None:
        """Let go of a sweep that will never run again.

        Only then may its file be removed: two processes could lock two files of one name.
        """
        with self._guard:
            if file := self._held.pop(sweep_id, None):
                with file:
                    self._path(sweep_id).unlink(missing_ok=True)

    def abandon_all(self) -> None:
        with self._guard:
            while self._held:
                self._held.popitem()[1].close()


class _SharedOwnership(Ownership):
    """Machines that share a PostgreSQL share no files, so an owner holds a lock there as well."""

    def __init__(self, folder: Path, engine: sa.Engine) -> None:
        super().__init__(folder)
        self._engine = engine
        self._session: sa.Connection | None = None

    def _ask(self, function: str, sweep_id: str) -> bool:
        assert self._session is not None
        # The locks of a database are common to all its schemas.
        key = f"{xxhash.xxh3_64_intdigest(sweep_id.encode()) >> 1} # hashtext(current_schema())"
        return bool(self._session.exec_driver_sql(f"SELECT {function}({key})").scalar())

    def _connect(self) -> None:
        """The locks end with their connection, so a new one takes them again."""
        if self._session is not None:
            with suppress(sa.exc.SQLAlchemyError):
                self._session.exec_driver_sql("SELECT 1")
                return
            self._disconnect()
        self._session = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        for sweep_id in self._held:
            self._ask("pg_try_advisory_lock", sweep_id)

    def _disconnect(self) -> None:
        if session := self._session:
            self._session = None
            session.invalidate()  # back in the pool it would keep its locks
            session.close()

    def take(self, sweep_id: str) -> bool:
        with self._guard:
            self._connect()
            if not super().take(sweep_id):
                return False
            taken = False
            try:
                return (taken := self._ask("pg_try_advisory_lock", sweep_id))
            finally:
                if not taken:
                    super().retire(sweep_id)

    def retire(self, sweep_id: str) -> None:
        with self._guard:
            if sweep_id in self._held and self._session is not None:
                try:
                    self._ask("pg_advisory_unlock", sweep_id)
                except sa.exc.SQLAlchemyError:
                    self._disconnect()
            super().retire(sweep_id)

    def abandon_all(self) -> None:
        with self._guard:
            for sweep_id in list(self._held):  # at once: the server ends a session in its own time
                self.retire(sweep_id)
            self._disconnect()


def ownership_for(folder: Path, backend: Backend) -> Ownership:
    shared = isinstance(backend, Postgres)
    return _SharedOwnership(folder, backend.engine) if shared else Ownership(folder)
