"""Reads a suite's source, without running it."""

import os
from collections.abc import Sequence
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.names import is_printable
from samebits_daemon.sweep.planning.captures import read_capture
from samebits_daemon.sweep.planning.imported_files import ImportedFiles, read_source
from samebits_daemon.tensors.blob_store import digest_of

# Each suite's version, which is part of its cases' ids. Give a suite a new one when its inputs or
# its ops change, or stores will go on using the cases and references that they have.
BUILT_IN = {
    "quick": "4a54836d6864d9c6ad4a8aca3d1ff28d",
    "stress": "2",
    "card": "1",
    "torch_faults": "1",
    "opinfo": "2",
}


def built_in_suite(name: str) -> Suite:
    return Suite(name=name, digest=BUILT_IN[name], from_torch=name == "opinfo")


def read_suite(path: Path, folders: Sequence[Path] = ()) -> Suite:
    """Read a capture, or a user's file with the files that it imports, also from `folders`."""
    path = path.expanduser().absolute()
    if not is_printable(str(path)):
        raise InvalidRequestError(f"the path of a workload file must be printable: {path!r}")
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on odd names)
        return read_capture(path.resolve() if path.name == ".." else path)
    if ".." in path.parts:  # the folders above it may be its package
        path = path.parent.resolve() / path.name
    return suite_of_source(path, read_source(path), folders)


def suite_of_source(path: Path, source: bytes, folders: Sequence[Path]) -> Suite:
    found = ImportedFiles(path, source, folders)
    named = (part for file, text in sorted(found.sources.items()) for part in (file.encode(), text))
    return Suite(
        name=path.stem,
        digest=digest_of([source, *named]),
        path=str(path),
        source=source,
        neighbours=found.sources,
        folders={file: str(at) for file, at in found.folders.items() if at != path.parent},
        module=found.module,
    )
