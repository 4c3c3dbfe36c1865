"""A folder of frozen tensors, each file named by the digest of its bytes."""

# Paths are strings here, for speed: see `BlobStore.path`.
# ruff: noqa: PTH103, PTH105, PTH108, PTH120, PTH123, PTH202

import errno
import fcntl
import mmap
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

Bytes = bytes | memoryview

# A storage of this size gets a file of its own, which every case that has its bytes shares.
LARGE_BYTES = 256 << 10

_BUFFER_BYTES = 1 << 14
_READ_BYTES = 1 << 20
_MAPPED_BYTES = 32 << 20  # each mapping holds a file descriptor, so smaller files are read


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


def _pieces(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(_READ_BYTES):
            yield piece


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

    def size(self, digest: str) -> int:
        """Return the file's bytes, or 0 if it is missing."""
        try:
            return os.path.getsize(self.path(digest))
        except FileNotFoundError:
            return 0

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

    def put_file(self, path: Path) -> str:
        """Copy a file of any size here."""
        digest = digest_of(_pieces(path))
        self.put_as(digest, _pieces(path))
        return digest

    def put_piece(self, digest: str, offset: int, piece: Bytes, size: int) -> None:
        """Write part of a file of `size` bytes. Send all the pieces, in order.

        The file appears with its last piece. Raises DamagedTensorError if it is not intact then.
        Several threads may send the same file at once, since they write the same bytes.
        """
        if digest in self:
            return
        draft = f"{self.path(digest)}.{os.getpid()}-{id(self)}"
        try:
            os.makedirs(os.path.dirname(draft), exist_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(offset)
                file.write(piece)
            if offset + len(piece) >= size:
                if digest_of(_pieces(draft)) != digest:
                    raise DamagedTensorError(f"tensor {digest} was damaged on its way")
                os.replace(draft, self.path(digest))
        except (OSError, DamagedTensorError):
            with suppress(FileNotFoundError):
                os.unlink(draft)
            if digest not in self:  # or else another thread has finished it
                raise

    def get_piece(self, digest: str, offset: int, most: int) -> bytes:
        """Return part of a file. Only the whole can be verified, which `put_piece` does."""
        with self._reading(digest), open(self.path(digest), "rb") as file:
            file.seek(offset)
            return file.read(most)

    def take_from(self, other: "BlobStore", digest: str) -> None:
        """Move a file here if that needs no copy. It is verified when it is read."""
        with suppress(OSError):
            if digest not in self:
                os.makedirs(os.path.dirname(self.path(digest)), exist_ok=True)
                os.replace(other.path(digest), self.path(digest))

    def get(self, digest: str) -> bytes:
        """Return the verified bytes. A damaged file is renamed, so that it can be made again."""
        with self._reading(digest), open(self.path(digest), "rb", buffering=0) as file:
            blob = file.readall()
        self._require_match(digest, [blob])
        return blob

    def view(self, digest: str) -> Bytes:
        """Like `get`, but a large file is mapped, and not read into memory."""
        if self.size(digest) < _MAPPED_BYTES:
            return self.get(digest)
        self.verify(digest)
        with self.opened(digest) as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    @contextmanager
    def opened(self, digest: str) -> Iterator[BinaryIO]:
        """The file, open for reading. It is not verified."""
        with self._reading(digest), open(self.path(digest), "rb", buffering=0) as file:
            yield file

    def verify(self, digest: str) -> None:
        """Raise DamagedTensorError unless the file is intact. A damaged file is renamed."""
        with self._reading(digest):
            self._require_match(digest, _pieces(self.path(digest)))

    def is_whole(self, digest: str) -> bool:
        """Whether the file exists and matches its digest. A damaged file is renamed."""
        try:
            self.verify(digest)
        except DamagedTensorError:
            return False
        return True

    def _require_match(self, digest: str, parts: Iterable[Bytes]) -> None:
        if digest_of(parts) != digest:
            raise self._set_aside(digest, "does not match its digest")

    @contextmanager
    def _reading(self, digest: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DamagedTensorError(f"stored tensor {digest} is missing") from None
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise self._set_aside(digest, "cannot be read from its disk") from error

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
