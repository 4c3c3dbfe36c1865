"""A folder of frozen tensors, each file named by the digest of its bytes."""

# Paths are strings here, for speed: see `BlobStore.path`.
# ruff: noqa: PTH103, PTH105, PTH108, PTH120, PTH123

import errno
import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

Bytes = bytes | memoryview

_BUFFER_BYTES = 1 << 14


class DamagedTensorError(Exception):
    """A tensor's file is missing, or its bytes do not match its digest."""


def digest_of(parts: Iterable[Bytes]) -> str:
    hasher = xxhash.xxh3_128()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def _created(path: str) -> BinaryIO:
    try:
        return open(path, "wb", buffering=_BUFFER_BYTES)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "wb", buffering=_BUFFER_BYTES)


class BlobStore:
    """Safe to share between threads and processes: a file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._prefix = f"{folder}/"

    def path(self, digest: str) -> str:
        """Return a string, since making a Path takes longer than reading most tensors."""
        return f"{self._prefix}{digest[:2]}/{digest}"

    def __contains__(self, digest: str) -> bool:
        return os.access(self.path(digest), os.F_OK)

    def put(self, *parts: Bytes) -> str:
        digest = digest_of(parts)
        self.put_as(digest, parts)
        return digest

    def put_as(self, digest: str, parts: Iterable[Bytes]) -> None:
        """Like `put`, for a caller that already has the digest."""
        if digest in self:
            return
        path = self.path(digest)
        draft = f"{path}.{os.getpid()}-{threading.get_ident()}"
        try:
            with _created(draft) as file:
                file.writelines(parts)
            os.replace(draft, path)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise

    def take_from(self, other: "BlobStore", digest: str) -> None:
        """Move a file here if that needs no copy. It is verified when it is read."""
        with suppress(OSError):
            if digest not in self:
                os.makedirs(os.path.dirname(self.path(digest)), exist_ok=True)
                os.replace(other.path(digest), self.path(digest))

    def get(self, digest: str) -> bytes:
        """Return the verified bytes. A damaged file is renamed, so that it can be made again."""
        try:
            with open(self.path(digest), "rb", buffering=0) as file:
                blob = file.readall()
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
        """Whether the file exists and matches its digest. A damaged file is renamed."""
        try:
            self.get(digest)
        except DamagedTensorError:
            return False
        return True

    def _set_aside(self, digest: str, fault: str) -> DamagedTensorError:
        with suppress(OSError):  # another reader may have been first
            os.replace(self.path(digest), f"{self.path(digest)}.damaged")
        return DamagedTensorError(f"stored tensor {digest} {fault}")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold a shared lock, which keeps pruning from removing any tensor."""
        with self._locked(fcntl.LOCK_SH):
            yield

    def alone(self) -> AbstractContextManager[bool]:
        """Try to take the exclusive lock without waiting, and yield whether that worked."""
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
        """Return each file's size by its name, including damaged and half-written files."""
        return {path.name: path.stat().st_size for path in self.folder.glob("??/*")}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            Path(self.path(name)).unlink(missing_ok=True)
