"""Turns a suite into its workloads. A user's file is run from the source that came with it."""

import importlib
import importlib.abc
import importlib.util
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from samebits._workload import declared
from samebits.errors import InvalidRequestError
from samebits_daemon.model.cases import Suite
from samebits_daemon.suites.capture.workloads import captured_workloads
from samebits_daemon.suites.workload import Workload, from_declaration
from samebits_daemon.tensors.blob_store import BlobStore


def load_suite(suite: Suite, tensors: BlobStore | None = None) -> dict[str, Workload]:
    """`tensors` are the files that this node has been sent."""
    if suite.is_capture:
        assert tensors is not None
        workloads = captured_workloads(suite, tensors)
    elif suite.path:
        workloads = _load_file(suite, tensors)
    else:
        workloads = importlib.import_module(f"samebits_daemon.suites.{suite.name}").workloads()
    by_name: dict[str, Workload] = {}
    for workload in workloads:
        if by_name.setdefault(workload.info.name, workload) is not workload:
            raise InvalidRequestError(
                f"two workloads are named {workload.info.name!r}: give one a name="
            )
    if not by_name:
        raise InvalidRequestError(
            "it has no workloads: mark a function with @samebits.workload(inputs=...)"
        )
    return by_name


def _load_file(suite: Suite, tensors: BlobStore | None) -> list[Workload]:
    _forget_neighbours()
    sys.meta_path.insert(0, _Neighbours(suite))
    # Not under the file's own name: a user's `random.py` must not replace the library's.
    name = f"samebits_suite_{suite.digest}"
    loader = _Source(suite.path, suite.source)
    module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    sys.modules[name] = module
    if suite.tensors and tensors:  # samebits.check wrote it
        for digest in suite.tensors:
            tensors.verify(digest)
        vars(module)["path_of"] = tensors.path
    declared.clear()
    loader.exec_module(module)
    return [from_declaration(declaration) for declaration in declared]


def _forget_neighbours() -> None:
    """Two files in different folders may each have a neighbour of the same name."""
    for name, module in list(sys.modules.items()):
        if isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Source):
            del sys.modules[name]


class _Source(importlib.abc.Loader):
    def __init__(self, path: str, source: bytes) -> None:
        self._path, self._source = path, source

    def exec_module(self, module: ModuleType) -> None:
        code = compile(self._source, self._path, "exec", dont_inherit=True)
        # So that tracebacks, `inspect` and torch.jit find the text on a node without the file.
        lines = importlib.util.decode_source(self._source).splitlines(keepends=True)
        linecache.cache[self._path] = (len(self._source), None, lines, self._path)
        module.__file__ = self._path
        exec(code, module.__dict__)


class _Neighbours(importlib.abc.MetaPathFinder):
    """Finds the modules that lay beside a workload file when it was read."""

    def __init__(self, suite: Suite) -> None:
        self._folder = Path(suite.path).parent
        self._files = suite.neighbours

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        is_package = any(file.startswith(f"{stem}/") for file in self._files)
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        if not is_package and file not in self._files:
            return None
        loader = _Source(str(self._folder / file), self._files.get(file, b""))
        return ModuleSpec(fullname, loader, is_package=is_package)
