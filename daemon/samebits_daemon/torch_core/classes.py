"""Finds the class of a frozen input, such as a named tuple, by its name. Nothing is unpickled."""

import importlib
from collections import namedtuple
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, reduce

Classes = dict[str, type]  # by `class_name`

_BASES = (tuple, list, dict, Mapping, Enum)
SUITE_MODULE = "samebits_suite_"  # with its digest, a runner's name for a workload file
_FILE_MODULES = (SUITE_MODULE, "workload_file")  # the second is a reproducer's


def class_name(kind: type) -> str:
    """Such as `parts.data:Batch:x,y`. It stays the same when the workload file is edited."""
    module = "" if kind.__module__.startswith(_FILE_MODULES) else kind.__module__
    fields = getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    return ":".join([module, kind.__qualname__, ",".join(map(str, fields))])


def current_classes() -> Classes:
    """Call it right after importing a workload file: of two with one name, the newer is kept.

    A class need not be importable by its name, as when `samebits.check` has sent it by value.
    """
    found: Classes = {}
    waiting: list[type] = list(_BASES)
    for kind in waiting:
        found[class_name(kind)] = kind
        waiting += type.__subclasses__(kind)
    return found


def find_class(name: str, known: Classes, only_fields: bool = False) -> type:
    """With `only_fields`, it is a named tuple with no methods, which can be made again."""
    if name in known:
        return known[name]
    module, path, fields = name.split(":")
    with suppress(ImportError, AttributeError, ValueError):  # `inputs` may have imported it
        kind = reduce(getattr, path.split("."), importlib.import_module(module))
        if isinstance(kind, type) and issubclass(kind, _BASES):
            return kind
    if only_fields:
        return _named_tuple(path.rpartition(".")[2], fields)
    raise TypeError(
        f"an input is a {path}, a class that importing the workload file does not define: "
        "define it at the top of a file, and not in a function"
    )


@cache
def _named_tuple(name: str, fields: str) -> type:
    return namedtuple(name, fields, rename=True)
