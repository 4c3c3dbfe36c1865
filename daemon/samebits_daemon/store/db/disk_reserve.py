"""Reserves a little disk space, so that a full store can still be opened and record the error."""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

_BYTES = 2 << 20
_NEARLY_FULL_BYTES = 64 << 10


class DiskReserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def keep(self) -> None:
        """Create the reserve file, if the disk has room to spare."""
        with suppress(OSError):
            if not self._path.exists() and shutil.disk_usage(self._path.parent).free > 2 * _BYTES:
                with self._path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, _BYTES)

    def free_if_disk_full(self, cause: BaseException | None) -> bool:
        """Return whether a full disk caused the error. If so, free the reserve."""
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        full = code == sqlite3.SQLITE_FULL
        full |= getattr(cause, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
        with suppress(OSError):
            # SQLite gives only a generic error when it cannot create its WAL or journal.
            if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                full = shutil.disk_usage(self._path.parent).free < _NEARLY_FULL_BYTES
            if full:
                self._path.unlink()
        return full
