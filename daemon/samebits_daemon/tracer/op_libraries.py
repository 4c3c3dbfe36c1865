"""Finds the module that registers a custom op, and imports it where the op is replayed.

A capture names the module, and a capture may come from anyone. So a module is imported only if its
own files show, without being run, that it registers that very op.
"""

import importlib
import mmap
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from samebits_daemon.torch_core.errors import UnsupportedError

_NEVER = {*sys.stdlib_module_names, "torch", "samebits", "samebits_daemon"}
_PLAIN_NAME = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")  # and so not `__main__`
_REGISTRATION = re.compile(rb"custom_op\b|triton_op\b|\bLibrary\(|library\.define\(")


@cache
def library_of(namespace: str, name: str) -> str:
    """The imported module that registers the op. Empty if only the script itself does."""
    # The package of the same name is the likeliest. After it, the latest imports are.
    for module in (namespace, *reversed(list(sys.modules))):
        if module in sys.modules and _may_import(module):
            spec = getattr(sys.modules[module], "__dict__", {}).get("__spec__")
            if isinstance(spec, ModuleSpec) and _registers(spec, namespace, name):
                return module
    return ""


def import_library(module: str, namespace: str, name: str) -> None:
    """Raises UnsupportedError, unless the module is installed here and registers the op."""
    op = f"{namespace}::{name}"
    if not module:
        raise UnsupportedError(f"{op} was defined by the script, and by no library")
    spec = _found(module) if _may_import(module) else None
    if spec is None:
        raise UnsupportedError(f"{op} needs {module}, which is not installed here")
    if not _registers(spec, namespace, name):
        raise UnsupportedError(f"{module} is not imported, since it does not define {op} here")
    try:
        importlib.import_module(module)
    except Exception as error:
        raise UnsupportedError(f"{op} needs {module}, which fails to import: {error}") from error


def _may_import(module: str) -> bool:
    parts = module.split(".")
    is_library = parts[0] not in _NEVER or parts[:2] == ["torch", "nn"]  # which has a few too
    return is_library and all(map(_PLAIN_NAME.fullmatch, parts))


def _found(module: str) -> ModuleSpec | None:
    """Unlike `find_spec` of a dotted name, this imports none of the packages above it."""
    top, *rest = module.split(".")
    with suppress(ImportError, ValueError):
        spec = find_spec(top)
        for part in rest:
            folders = spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(part, list(folders)) if folders else None
        return spec
    return None


def _registers(spec: ModuleSpec, namespace: str, name: str) -> bool:
    files = [Path(spec.origin)] if spec.has_location and spec.origin else []
    for folder in spec.submodule_search_locations or ():  # for `torch.ops.load_library`
        files += Path(folder).glob("*.so")
    return any(_file_registers(file, namespace.encode(), name.encode()) for file in files)


def _file_registers(file: Path, namespace: bytes, name: bytes) -> bool:
    try:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as text:
            if text.find(name) < 0 or text.find(namespace) < 0:  # which is quick, and usual
                return False
            if file.suffix == ".so":
                ends = ((name + b"(", name + b"\0"), (namespace + b"::", namespace + b"\0"))
                named = all(any(text.find(each) >= 0 for each in pair) for pair in ends)
                return named and text.find(b"libtorch") >= 0
            patterns = (
                rb"\btorch\b",
                rb"""["']%s(["']|::)|\bops\.%s\.""" % (namespace, namespace),
                rb"""(["']|::)%s["'(.]""" % name,
            )
            return all(re.search(each, text) for each in (_REGISTRATION, *patterns))
    except (OSError, ValueError):  # such as an empty file
        return False
