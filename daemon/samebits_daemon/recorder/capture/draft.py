"""Writes one process's draft of a capture, and keeps its tensors within the size limit."""

import ctypes
import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from samebits_daemon.model.capture_drafts import JOURNAL
from samebits_daemon.recorder.capture.arguments import Span


class Saved(NamedTuple):
    files: list[str | None]  # for each span. None if the op does not read it.
    evicted: dict[int, int]  # the size of each op that had to make room, by its number


class Draft:
    """Everything is written at once, so a job that is killed keeps what it has captured."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most = folder, most_bytes
        self._files: dict[int, dict[str, int]] = {}  # their sizes by name, for each op's number
        self._users: Counter[str] = Counter()
        self._total = 0

    def write(self, key: str, entry: dict[str, Any]) -> None:
        self._append(JOURNAL, json.dumps({key: entry}).encode() + b"\n")

    def save(self, number: int, spans: Sequence[Span]) -> Saved | None:
        """Save an op's inputs, in place of larger ops if need be. None if they do not fit."""
        if sum(span.size for span in spans) > self._most:
            return None
        names = [_name(span.values()) if span.views else None for span in spans]
        own = {name: span for name, span in zip(names, spans, strict=True) if name}
        files = {name: span.size for name, span in own.items()}
        if (evicted := self._to_evict(files)) is None:
            return None
        new = [name for name in files if not self._users[name]]
        self._files[number] = files
        self._users.update(files.keys())
        for each in evicted:
            self.remove(each)
        for name in new:
            values = own[name].values()
            self._append(name, _memory(values))
            self._total += files[name]
        return Saved(names, evicted)

    def remove(self, number: int) -> None:
        for name, size in self._files.pop(number, {}).items():
            self._users[name] -= 1
            if not self._users[name]:
                (self._folder / name).unlink()
                self._total -= size

    def _to_evict(self, files: dict[str, int]) -> dict[int, int] | None:
        """The largest ops go first, so that the capture holds as many distinct ops as it can."""
        excess = self._total - self._most + sum(n for f, n in files.items() if not self._users[f])
        if excess <= 0:
            return {}
        sizes = {number: sum(each.values()) for number, each in self._files.items()}
        own, users = sum(files.values()), self._users + Counter(files.keys())
        chosen = []
        for number in sorted(sizes, key=lambda each: -sizes[each]):
            if excess <= 0 or sizes[number] <= own:
                break
            chosen.append(number)
            users.subtract(self._files[number].keys())
            excess -= sum(size for name, size in self._files[number].items() if not users[name])
        if excess > 0:
            return None
        # An op whose tensors all stay for the sake of others costs nothing.
        return {n: sizes[n] for n in chosen if not all(users[name] for name in self._files[n])}

    def _append(self, name: str, data: Any) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with os.fdopen(os.open(self._folder / name, flags, 0o600), "ab") as file:
            file.write(data)


def _memory(flat: Tensor) -> Any:
    """Its bytes, with no copy. They are valid only while the tensor is alive."""
    return (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())


def _name(flat: Tensor) -> str:
    return hashlib.sha256(_memory(flat)).hexdigest()
