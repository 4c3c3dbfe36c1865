"""A little disk space, held back so that a full store can still be opened and say what happened."""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

_BYTES = 2 << 20
_NEXT_TO_NOTHING = 64 << 10


class DiskReserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def keep(self) -> None:
        """Only where there is room to spare."""
        with suppress(OSError):
            if not self._path.exists() and shutil.disk_usage(self._path.parent).free > 2 * _BYTES:
                with self._path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, _BYTES)

    def spend_on(self, cause: BaseException | None) -> bool:
        """Give the space up if a full disk is the cause, and say whether it is."""
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        full = code == sqlite3.SQLITE_FULL
        full |= getattr(cause, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
        with suppress(OSError):
            # SQLite has only vague words for side files that it cannot make.
            if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                full = shutil.disk_usage(self._path.parent).free < _NEXT_TO_NOTHING
            if full:
                self._path.unlink()
        return full
