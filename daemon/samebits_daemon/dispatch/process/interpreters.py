"""Extra installs of torch: their names, and how to start a runner in one."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from samebits.errors import InvalidRequestError
from samebits_daemon.dispatch.process import bootstrap
from samebits_daemon.model.names import is_printable

Interpreters = Mapping[str, str]  # by name: the absolute path of a Python, or of its environment

OWN_COMMAND = (sys.executable, "-P", "-m", "samebits_daemon.runner")
_NAME = re.compile(r"[\w.][\w.+-]*", re.ASCII)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{name!r} cannot name an interpreter: use letters, digits and . _ + -"
        )
    return name


def absolute(text: str, folder: Path = Path()) -> str:
    """Make the path absolute. Symlinks are kept: a venv's Python links to one without its torch."""
    if not text.strip() or not is_printable(text):
        raise InvalidRequestError(f"{text!r} is not the path of a Python")
    path = folder / os.path.expanduser(text)  # noqa: PTH111  (Path's raises on an unknown user)
    if "/" not in text and not path.exists() and (command := shutil.which(text)):
        path = Path(command)
    return os.path.abspath(path)  # noqa: PTH100


def parse_interpreters(texts: Iterable[str]) -> dict[str, str]:
    """Parse PATH or NAME=PATH. A bare path is named after its environment's folder."""
    named: dict[str, str] = {}
    for text in texts:
        name, equals, rest = text.partition("=")
        if equals and "/" not in name:
            name, path = check_name(name), absolute(rest)
        else:
            path = absolute(text)
            folder = Path(path).parent
            name = folder.parent.name if folder.name == "bin" else Path(path).name
            if not _NAME.fullmatch(name):
                raise InvalidRequestError(f"{path} gives no name for its devices: use NAME={text}")
        if named.setdefault(name, path) != path:
            raise InvalidRequestError(
                f"{named[name]} and {path} would both be named {name!r}: "
                "tell them apart with NAME=PATH"
            )
    return named


def why_absent(path: str) -> str:
    """Say why there is no Python at this path on this machine. Empty if there is one."""
    python = _python(path)
    if os.access(python, os.X_OK):
        return ""
    return f"{python} {'cannot be executed' if os.access(python, os.F_OK) else 'does not exist'}"


def require_present(interpreters: Interpreters) -> None:
    for name, path in interpreters.items():
        if why := why_absent(path):
            raise InvalidRequestError(f"interpreter {name}: {why}")


def bootstrap_command(path: str) -> tuple[str, ...]:
    names = (*bootstrap.OURS, *bootstrap.COMPILED, *bootstrap.PURE)
    folders = {name: str(folder) for name in names if (folder := _folder_of(name))}
    return (
        _python(path),
        bootstrap.__file__,
        json.dumps({"folders": folders, "abi": bootstrap.abi()}),
    )


def other_python_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Remove the variables and paths that would make another Python import our torch."""
    kept = {name: value for name, value in environment.items() if name != "PYTHONHOME"}
    if (ours := _folder_of("torch")) and "PYTHONPATH" in kept:
        entries = kept["PYTHONPATH"].split(os.pathsep)
        others = (entry for entry in entries if Path(entry).resolve() != ours.resolve())
        kept["PYTHONPATH"] = os.pathsep.join(others)
    return kept


def _python(path: str) -> str:
    return f"{path}/bin/python" if os.path.isdir(path) else path  # noqa: PTH112  (never raises)


def _folder_of(package: str) -> Path | None:
    """Return the folder on the import path that holds the package."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
