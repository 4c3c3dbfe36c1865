"""Finds the modules and folders that a test's process can import but a runner cannot."""

import json
import os
import subprocess
import sys
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

_FIND = """\
import importlib.util, json, sys

def origin(name):
    try:
        spec = importlib.util.find_spec(name)
        return spec and (spec.origin or next(iter(spec.submodule_search_locations), None))
    except Exception:
        return None

print(json.dumps({name: origin(name) for name in json.load(sys.stdin)}))
"""


def _in_fresh_python(code: str, given: object = None) -> object:
    """Run code in a Python started like a runner. Nothing else reveals an editable install."""
    command = [sys.executable, "-P", "-c", code]
    said = subprocess.check_output(command, input=json.dumps(given), text=True)
    return json.loads(said.splitlines()[-1])


@cache
def _installed_path() -> frozenset[Path]:
    entries = _in_fresh_python("import json, sys; print(json.dumps(sys.path))")
    assert isinstance(entries, list)
    return frozenset(Path(entry).resolve() for entry in entries)


@lru_cache(1)
def _origins(packages: frozenset[str], _python_path: str | None) -> dict[str, str | None]:
    """Where a runner finds each package. `_python_path` only makes a change ask again."""
    origins = _in_fresh_python(_FIND, list(packages))
    assert isinstance(origins, dict)
    return origins


def added_folders() -> list[Path]:
    """The folders that pytest, a notebook or the user put on `sys.path`."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [each for each in folders if each not in _installed_path() and each.is_dir()]


def uninstalled_modules() -> list[ModuleType]:
    """The imported modules that are not installed, such as test files and the code beside them."""
    packages: dict[str, list[ModuleType]] = {}
    for name, module in list(sys.modules.items()):
        # Through its dict, since a lazy module acts on any attribute that is asked for.
        own = vars(module) if type(module) is ModuleType else {}
        file, package = own.get("__file__"), name.partition(".")[0]
        is_source = isinstance(file, str) and file.endswith(".py") and own.get("__name__") == name
        if is_source and package not in sys.stdlib_module_names and package != "__main__":
            packages.setdefault(package, []).append(module)
    origins = _origins(frozenset(packages), os.environ.get("PYTHONPATH"))

    def is_installed(package: str, module: ModuleType) -> bool:
        if not (origin := origins[package]):
            return False
        place = Path(origin).resolve()
        place = place.parent if place.name == "__init__.py" else place
        return Path(str(module.__file__)).resolve().is_relative_to(place)

    # A package is installed if any of its modules is, since others may be generated elsewhere.
    return [
        module
        for package, modules in packages.items()
        if not any(is_installed(package, each) for each in modules)
        for module in modules
    ]
