"""Imports a workload file's own modules from the sources that were sent with it."""

import importlib.abc
import importlib.util
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from samebits_daemon.model.cases import Suite


class SourceLoader(importlib.abc.Loader):
    def __init__(self, path: str, source: bytes) -> None:
        self._path, self._source = path, source

    def exec_module(self, module: ModuleType) -> None:
        code = compile(self._source, self._path, "exec", dont_inherit=True)
        # So that tracebacks, `inspect` and torch.jit find the text on a node without the file.
        lines = importlib.util.decode_source(self._source).splitlines(keepends=True)
        linecache.cache[self._path] = (len(self._source), None, lines, self._path)
        module.__file__ = self._path
        exec(code, module.__dict__)


class Neighbours(importlib.abc.MetaPathFinder):
    """Finds the modules that were read with a workload file."""

    def __init__(self, suite: Suite) -> None:
        self._folder = Path(suite.path).parent
        self._files, self._folders = suite.neighbours, suite.folders
        self._modules: dict[str, ModuleType] = {}  # kept here while another file's workload runs

    def activate(self) -> None:
        """Makes imports find this file's modules, and no other's. Two may each have a `util`."""
        active = next((each for each in sys.meta_path if isinstance(each, Neighbours)), None)
        if active is self:
            return
        if active:
            sys.meta_path.remove(active)
            active._modules = _remove_modules()
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        inside = [file for file in self._files if file.startswith(f"{stem}/")]
        is_package = bool(inside)
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        if not is_package and file not in self._files:
            return None
        folder = Path(self._folders.get(inside[0] if inside else file, self._folder))
        loader = SourceLoader(str(folder / file), self._files.get(file, b""))
        spec = ModuleSpec(fullname, loader, is_package=is_package)
        if is_package:  # for compiled modules and imports by name, if this node has the folder
            spec.submodule_search_locations = [str(folder / stem)]
        return spec


def _remove_modules() -> dict[str, ModuleType]:
    """Takes out of `sys.modules` what came from sent sources, with the rest of its package."""
    modules = dict(sys.modules)
    sent = {
        name
        for name, module in modules.items()
        if isinstance(getattr(module, "__dict__", {}).get("__loader__"), SourceLoader)
    }
    return {name: sys.modules.pop(name) for name in modules if {name, name.split(".")[0]} & sent}
