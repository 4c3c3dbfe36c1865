"""Writes a reproducer's files, for the client and the command line alike."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from samebits.errors import InvalidRequestError, SamebitsError

Folder = str | os.PathLike[str]


def require_free(folder: Folder) -> Path:
    """Raises InvalidRequestError unless it is an empty folder, or one can be made there."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise InvalidRequestError(f"{folder!r} is not the path of a folder")
    path = Path(folder).expanduser()
    try:
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise InvalidRequestError(f"cannot write to {path}: {nearest} is not a folder")
        if nearest == path and any(path.iterdir()):
            raise InvalidRequestError(f"{path} is not empty: choose a new or an empty folder")
    except (OSError, ValueError) as error:
        if isinstance(error, SamebitsError):
            raise
        raise InvalidRequestError(f"cannot write to {path}: {error}") from None
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InvalidRequestError(f"cannot write to {path}: {nearest} is not writable")
    return path


def write_files(folder: Folder, files: Mapping[str, bytes | bytearray]) -> None:
    """The names may come from a daemon, so none may lead out of the folder, or replace a file."""
    root = require_free(folder)
    for name in files:
        if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise SamebitsError(f"refusing to write {name!r}, which is outside {root}")
    for name, data in files.items():
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("xb") as file:
                file.write(data)
        except OSError as error:
            raise SamebitsError(f"cannot write {root / name}: {error.strerror}") from None
