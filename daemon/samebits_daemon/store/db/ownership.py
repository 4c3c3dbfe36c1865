"""Locks that say which process runs a sweep or serves a store. A dead process loses its locks."""

import fcntl
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa
import xxhash

from samebits_daemon.store.db.backends import Backend

# Without keepalives, the server keeps the locks of a powered-off machine for two hours.
_SET_KEEPALIVES = (
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4"
)


class Ownership:
    stale_lock_seconds = 0.0  # how long a dead process's lock may still be held

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, IO[str]] = {}
        self._guard = threading.RLock()

    def _path(self, sweep_id: str) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(sweep_id.encode())

    def take(self, sweep_id: str) -> bool:
        """Take the sweep's lock. Return False if it is held, even by this object."""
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

    def holds(self, sweep_id: str) -> bool:
        return sweep_id in self._held

    def release(self, sweep_id: str) -> None:
        """Release the lock, so that another process can take it."""
        with self._guard:
            if file := self._held.pop(sweep_id, None):
                file.close()

    def retire(self, sweep_id: str) -> None:
        """Release the lock of a sweep that will never run again, and remove its file.

        Removing the file any earlier would let two processes lock two files of the same name.
        """
        with self._guard:
            if sweep_id in self._held:
                with suppress(OSError):
                    self._path(sweep_id).unlink()
                self.release(sweep_id)

    def abandon_all(self) -> None:
        with self._guard:
            for sweep_id in list(self._held):
                self.release(sweep_id)


class _SharedOwnership(Ownership):
    """Also takes a PostgreSQL lock, since machines that share the server share no files."""

    stale_lock_seconds = 3.0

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
        """Connect if needed. Locks end with their connection, so a new one takes them again."""
        if self._session is not None:
            with suppress(sa.exc.SQLAlchemyError):
                self._session.exec_driver_sql("SELECT 1")
                return
            self._disconnect()
        self._session = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            self._session.exec_driver_sql(_SET_KEEPALIVES)
            for sweep_id in list(self._held):
                if not self._ask("pg_try_advisory_lock", sweep_id):
                    super().release(sweep_id)  # another took it meanwhile
        except BaseException:
            self._disconnect()
            raise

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
                    super().release(sweep_id)

    def holds(self, sweep_id: str) -> bool:
        with self._guard:
            self._connect()
            return super().holds(sweep_id)

    def release(self, sweep_id: str) -> None:
        """Unlock explicitly, since the server may take a while to end a closed session."""
        with self._guard:
            if sweep_id in self._held and self._session is not None:
                try:
                    self._ask("pg_advisory_unlock", sweep_id)
                except sa.exc.SQLAlchemyError:
                    self._disconnect()
            super().release(sweep_id)

    def abandon_all(self) -> None:
        with self._guard:
            super().abandon_all()
            self._disconnect()


def ownership_for(folder: Path, backend: Backend) -> Ownership:
    if backend.file is None:
        return _SharedOwnership(folder, backend.engine)
    # The locks go next to the database file, which several homes may share.
    return Ownership(backend.file.resolve().with_name(folder.name))
