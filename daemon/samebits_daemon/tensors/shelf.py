"""A folder of frozen tensors, each file named by the digest of its bytes."""

import os
import threading
from collections.abc import Iterable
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
        if digest_of([blob]) != digest:
            path.replace(path.with_suffix(".damaged"))
            raise DamagedTensorError(f"stored tensor {digest} does not match its digest")
        return blob
