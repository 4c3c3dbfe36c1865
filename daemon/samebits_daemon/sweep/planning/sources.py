"""Reads a suite's source, without running it."""

import ast
import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.names import is_printable, nearest
from samebits_daemon.sweep.planning.captures import read_capture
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
# A user's file with one of these names would shadow a module that the runner needs.
_NEVER_NEIGHBOURS = {*sys.stdlib_module_names, "samebits", "samebits_daemon", "torch", "numpy"}


def built_in_suite(name: str) -> Suite:
    return Suite(name=name, digest=BUILT_IN[name], from_torch=name == "opinfo")


def read_suite(path: Path, folders: Sequence[Path] = ()) -> Suite:
    """Read a capture, or a user's file with all that it imports from its folder or `folders`."""
    path = path.expanduser().absolute()
    if not is_printable(str(path)):
        raise InvalidRequestError(f"the path of a workload file must be printable: {path!r}")
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on odd names)
        return read_capture(path.resolve() if path.name == ".." else path)
    return suite_of_source(path, _read(path), folders)


def suite_of_source(path: Path, source: bytes, folders: Sequence[Path]) -> Suite:
    neighbours: dict[str, bytes] = {}
    waiting = [(path.name, source)]
    while waiting:
        for folder, file in _imported_files([path.parent, *folders], *waiting.pop()):
            if file not in neighbours:
                neighbours[file] = _read(folder / file)
                waiting.append((file, neighbours[file]))
    named = (part for file in sorted(neighbours) for part in (file.encode(), neighbours[file]))
    digest = digest_of([source, *named])
    return Suite(
        name=path.stem, digest=digest, path=str(path), source=source, neighbours=neighbours
    )


def _read(path: Path) -> bytes:
    """Read as Python does, so that saving a file on Windows does not change its digest."""
    try:
        return re.sub(b"\r\n?", b"\n", path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        problem = f"cannot read workload file {path}: {error.strerror}"
        if isinstance(error, FileNotFoundError) and (meant := similar_file(path)):
            problem += f". Did you mean {meant!r}?"
        raise InvalidRequestError(problem) from None


def similar_file(path: Path) -> str:
    """Return the file in the same folder that this path may be a typo for. Empty if none."""
    try:
        stem = nearest(path.stem, (file.stem for file in path.parent.glob("*.py") if file != path))
    except OSError:
        return ""
    return stem and f"{stem}.py"


def _imported_files(folders: list[Path], file: str, source: bytes) -> Iterator[tuple[Path, str]]:
    folder = folders[0]
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError) as error:
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InvalidRequestError(f"{folder / file} is UTF-16: save it as UTF-8") from None
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        if text := (getattr(error, "text", None) or "").strip():
            cause += f", in {text[:200]!r}"
        raise InvalidRequestError(f"{folder / file}{line}: SyntaxError: {cause}") from None
    for module in _imported_modules(tree, file.split("/")[:-1]):
        for depth in range(1, len(module) + 1) if module[0] not in _NEVER_NEIGHBOURS else ():
            stem = "/".join(module[:depth])
            candidates = product(folders, (f"{stem}/__init__.py", f"{stem}.py"))
            yield from [each for each in candidates if Path(*each).is_file()][:1]


def _imported_modules(tree: ast.AST, package: list[str]) -> Iterator[list[str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base = base + (node.module.split(".") if node.module else [])
            yield from ([*base, alias.name] for alias in node.names)
