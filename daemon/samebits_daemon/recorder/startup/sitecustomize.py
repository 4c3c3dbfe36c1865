"""Python imports this file when it starts, because `samebits record` puts it on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _load(name: str, folders: "list[str] | None") -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    _load("sitecustomize", None)  # this Python's own, which this file hides
    if os.environ.get("SAMEBITS_RECORD") and sys.hexversion >= 0x030A0000:
        # Only this package is taken from samebits' Python, and nothing that lies beside it.
        _load("samebits_daemon", [os.path.normpath(here + "/../../..")])
        from samebits_daemon.recorder.imports import watch_imports

        watch_imports()


_start()
