"""Starts each part of the recorder when the job imports the module that it watches."""

import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from samebits_daemon.model.recordings import REQUEST_VARIABLE, Request
from samebits_daemon.recorder.generators import Generators

Action = Callable[[ModuleType], None]


class ImportWatcher:
    """An entry of `sys.meta_path`. It leaves finding and loading to the others."""

    def __init__(self) -> None:
        self._actions: dict[str, Action] = {}

    def after(self, name: str, action: Action) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._actions[name] = action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (action := self._actions.pop(name, None)) is None:
            return None
        try:
            spec = find_spec(name)
        finally:
            self._actions[name] = action  # a library may look for a module, and not import it
        if spec and spec.loader:
            loader: Any = spec.loader
            load = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name and self._actions.pop(name, None) is not None:
                    action(module)

            loader.exec_module = exec_module
        return spec


def watch_imports() -> None:
    request = Request(**json.loads(os.environ[REQUEST_VARIABLE]))
    watcher, generators = ImportWatcher(), Generators()

    def with_torch(_: ModuleType) -> None:
        from samebits_daemon.recorder import hooks

        hooks.install(request, generators, watcher.after)

    sys.meta_path.insert(0, watcher)
    watcher.after("numpy.random", generators.watch_numpy)
    watcher.after("torch", with_torch)
