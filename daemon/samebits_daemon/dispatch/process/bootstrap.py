"""Starts a runner in another Python: `PYTHON bootstrap.py LIBRARIES FD`.

The runner imports samebits from the agent's install and torch from this Python. Other libraries
come from the agent's install only if this Python lacks them. The file runs as a script. It uses
only old syntax, so that an old Python can report that it is too old.
"""

import json
import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

REFUSAL = "cannot run samebits: "
OURS = ("samebits", "samebits_daemon")
COMPILED = ("numpy", "msgspec", "xxhash", "ml_dtypes")
PURE = ("expecttest",)  # only torch's own test library needs it


class _PackageFinder:
    """Finds a few packages by name, without exposing the other packages in their folder."""

    def __init__(self, folders: "Mapping[str, str]") -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def abi() -> str:
    """Return a tag that is equal for Pythons that can load each other's compiled modules."""
    return str(sysconfig.get_config_var("EXT_SUFFIX"))


def _add_agent_packages(folders: "Mapping[str, str]", their_abi: str) -> str:
    """Make the agent's packages importable. Return why no runner can start, or an empty string."""
    version = ".".join(map(str, sys.version_info[:2]))
    if sys.hexversion < 0x030B0000:
        return f"it is Python {version}, and samebits needs 3.11 or newer"
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        return "it has no torch"
    from_agent = PURE + (COMPILED if their_abi == abi() else ())
    sys.meta_path.insert(0, _PackageFinder({name: folders[name] for name in OURS}))
    sys.meta_path.append(
        _PackageFinder({name: folders[name] for name in from_agent if name in folders})
    )
    missing = " ".join(name for name in COMPILED if find_spec(name) is None)
    if missing:
        return (
            f"it is Python {version}, which cannot borrow this install's compiled libraries. "
            f"Run: {sys.executable} -m pip install {missing}"
        )
    return ""


def _main() -> None:
    # This folder's modules must not shadow a user's.
    here = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    libraries = json.loads(sys.argv.pop(1))
    refusal = _add_agent_packages(libraries["folders"], libraries["abi"])
    if refusal:
        sys.exit(REFUSAL + refusal)
    from runpy import run_module

    run_module("samebits_daemon.runner", run_name="__main__")


if __name__ == "__main__":
    _main()
