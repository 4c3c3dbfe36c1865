"""Reads a capture's folder as a suite, and brings its tensors into the store."""

import os
import stat
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from samebits.errors import InvalidRequestError
from samebits_daemon.messages import Freeze
from samebits_daemon.model import captures
from samebits_daemon.model.captures import INDEX, MANIFEST, TENSORS, Manifest, parse_index
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.configs import Config, parse_flags
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import listed
from samebits_daemon.model.recordings import manifests_in
from samebits_daemon.tensors.blob_store import BlobStore, digest_of

_CONFIG = "captured"
_NEVER_CAPTURED = {"compile", "autocast", "nondet_tol"}  # the first would run a compiler
_MOST_BYTES = 256 << 20  # of an index, which every job carries
_index = lru_cache(4)(parse_index)


class _Version(msgspec.Struct):
    """The fields that every format has."""

    kind: str
    format: int


def read_capture(folder: Path) -> Suite:
    """Checks all but the bytes of its tensors, which are checked when they are copied."""
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InvalidRequestError(f"cannot read {folder}: a capture is readable only by its owner")
    if not os.path.lexists(folder / MANIFEST):
        what = (
            "is a recording, for `samebits diff`" if manifests_in(folder) else f"has no {MANIFEST}"
        )
        raise InvalidRequestError(f"{folder} is not a capture: it {what}")
    try:
        manifest = _manifest(folder)
        if digest_of([source := _read(folder, INDEX)]) != manifest.index:
            raise ValueError(f"{INDEX} does not match its digest")
        index = _index(source)
        for flags in index.flags:
            if others := parse_flags(flags).keys() & _NEVER_CAPTURED:
                raise ValueError(f"flag {min(others)} is not one that a job is captured with")
        for digest, size in index.files.items():
            if (found := _size(folder, f"{TENSORS}/{digest}")) != size:
                raise ValueError(f"{TENSORS}/{digest} has {found:,} bytes, and not {size:,}")
    except _RefusedError:
        raise
    except (ValueError, InvalidRequestError) as error:
        raise _damaged(folder, str(error)) from None
    return Suite(
        name=folder.stem,
        digest=manifest.index,
        path=str(folder),
        source=source,
        is_capture=True,
        has_custom_ops=not all(op.op.startswith("aten.") for op in index.ops),
    )


class _RefusedError(InvalidRequestError):
    """The folder is not damaged, but cannot be read."""


def _manifest(folder: Path) -> Manifest:
    text = _read(folder, MANIFEST)
    try:
        version = msgspec.json.decode(text, type=_Version)
        if version.kind != captures.KIND:
            raise _RefusedError(f"{folder} is not a capture: another program wrote its {MANIFEST}")
        if version.format > captures.FORMAT:
            raise _RefusedError(
                f"{folder} is a capture of format {version.format}, and this samebits reads up to "
                f"{captures.FORMAT}: upgrade samebits"
            )
        if version.format < 1:
            raise ValueError(f"{MANIFEST} names format {version.format}, which does not exist")
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{MANIFEST} is cut, or is not samebits' own ({error})") from None


def _size(folder: Path, name: str) -> int:
    """A pipe or a device could be read for ever."""
    try:
        status = (folder / name).stat()
    except FileNotFoundError:
        raise ValueError(f"{name} is missing") from None
    except OSError as error:
        raise _RefusedError(f"cannot read {folder / name}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{name} is not a plain file")
    return status.st_size


def _read(folder: Path, name: str) -> bytes:
    if _size(folder, name) > _MOST_BYTES:
        raise ValueError(f"{name} is larger than {_MOST_BYTES >> 20} MiB")
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise _RefusedError(f"cannot read {folder / name}: {error.strerror}") from None


def _damaged(folder: Path, why: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"the capture {folder} is damaged: {why}. Copy it again, or capture the step again"
    )


def captured_configs(suites: Iterable[Suite]) -> list[Config]:
    """A config for each set of flags that the captured jobs ran under. Mostly there is one."""
    distinct: list[Flags] = []
    for index in (_index(suite.source) for suite in suites if suite.is_capture):
        distinct += [each for each in map(parse_flags, index.flags) if each not in distinct]
    return [
        Config(_CONFIG + str(number) * (number > 1), dict(flags))
        for number, flags in enumerate(distinct, 1)
    ]


def capture_notes(suites: Iterable[Suite]) -> list[str]:
    """A passing report must not seem to cover what its capture lacks."""
    indexes = {suite.name: _index(suite.source) for suite in suites if suite.is_capture}
    return [
        f"The capture {name} lacks all or part of {listed([each.name for each in index.left_out])}."
        for name, index in indexes.items()
        if index.left_out
    ]


def with_tensors(task: Freeze, suite: Suite, store: BlobStore) -> Freeze:
    """Copy a captured op's files into the store. From there they reach a node like any input."""
    if not suite.is_capture:
        return task
    workload = task.workload
    folder, files = Path(suite.path), _files_by_workload(suite.source).get(workload, ())
    for digest in files:
        if store.is_whole(digest):
            continue
        name = f"{TENSORS}/{digest}"
        try:
            _size(folder, name)
            if not os.access(folder / name, os.R_OK):
                raise _RefusedError(f"cannot read {folder / name}: Permission denied")
        except _RefusedError:
            raise
        except ValueError as error:
            raise _damaged(folder, str(error)) from None
        if store.put_file(folder / name) != digest:
            raise _damaged(folder, f"{name}, an input of {workload}, does not match its digest")
    return replace(task, tensors=files)


@lru_cache(4)
def _files_by_workload(source: bytes) -> dict[str, tuple[str, ...]]:
    return {op.name: tuple(op.files) for op in _index(source).ops}
