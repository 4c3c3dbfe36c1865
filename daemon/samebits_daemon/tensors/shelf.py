"""A folder of frozen tensors, each file named by the digest of its bytes."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import xxhash

Bytes = bytes | memoryview


class DamagedTensorError(Exception):
    """A tensor's file is missing, or its bytes are not the ones that its name promises."""


def digest_of(parts: Iterable[Bytes]) -> str:
    hasher = xxhash.xxh3_128()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


class Shelf:
    """Safe to share between threads and processes: a file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / digest

    def __contains__(self, digest: str) -> bool:
        return self._path(digest).exists()

    def put(self, *parts: Bytes) -> str:
        digest = digest_of(parts)
        path = self._path(digest)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
            try:
                with draft.open("wb") as file:
                    file.writelines(parts)
                draft.replace(path)
            except OSError:
                draft.unlink(missing_ok=True)
                raise
        return digest

    def get(self, digest: str) -> bytes:
        """The verified bytes. A damaged file is set aside, so that it can be made again."""
        path = self._path(digest)
        try:
            blob = path.read_bytes()
        except FileNotFoundError:
            raise DamagedTensorError(f"stored tensor {digest} is missing") from None
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise self._set_aside(digest, "cannot be read from its disk") from error
        if digest_of([blob]) != digest:
            raise self._set_aside(digest, "does not match its digest")
        return blob

    def is_whole(self, digest: str) -> bool:
        """Unlike `in`, it reads the file, and sets it aside if it is damaged."""
        try:
            self.get(digest)
        except DamagedTensorError:
            return False
        return True

    def _set_aside(self, digest: str, fault: str) -> DamagedTensorError:
        path = self._path(digest)
        with suppress(OSError):  # another reader may have been first
            path.replace(path.with_suffix(".damaged"))
        return DamagedTensorError(f"stored tensor {digest} {fault}")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Meanwhile no tensor is removed."""
        with self._locked(fcntl.LOCK_SH):
            yield

    def alone(self) -> AbstractContextManager[bool]:
        """Gives whether nobody is using the shelf, and then nobody can begin to."""
        return self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB)

    @contextmanager
    def _locked(self, how: int) -> Iterator[bool]:
        with self.folder.with_suffix(".lock").open("a") as file:
            try:
                fcntl.flock(file, how)
                taken = True
            except BlockingIOError:
                taken = False
            yield taken

    def sizes(self) -> dict[str, int]:
        """Of every file by its name, damaged and half-written ones included."""
        return {path.name: path.stat().st_size for path in self.folder.glob("??/*")}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._path(name).unlink(missing_ok=True)
