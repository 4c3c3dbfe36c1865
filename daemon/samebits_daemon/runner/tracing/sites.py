"""Finds where an op was called, from Python's stack and from autograd's current node.

Hooks would do for modules, but a module with hooks may take another path than one without.
"""

import linecache
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterator, MutableMapping, Sequence
from functools import cache
from types import CodeType, FrameType

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from samebits_daemon.model.traces import Site

_CALLS_A_MODULE = Module._call_impl.__code__
_BEGINS_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_LIBRARIES = {"torch", "samebits", "samebits_daemon", "numpy"}
_BUILT_IN_SUITES = "samebits_daemon.suites."
_LONGEST_CODE = 200


@cache
def _is_users(module: object) -> bool:
    if not isinstance(module, str):  # generated code
        return False
    if module.startswith(_BUILT_IN_SUITES):
        return module != f"{_BUILT_IN_SUITES}workload"
    package = module.partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


class Sites:
    def __init__(self, boundary: CodeType) -> None:
        """Nothing outside a frame of `boundary` is part of the workload."""
        self._boundary = boundary
        self._thread = threading.get_ident()
        self._paths: MutableMapping[Module, str] = WeakIdKeyDictionary()
        self._sites: dict[tuple[bool, str, CodeType | None, int], Site] = {}
        # Autograd numbers its nodes. These are the sites that made them, from each number on.
        self._numbers: list[int] = [_newest_node()]
        self._makers: list[Site] = [Site()]

    def here(self) -> Site:
        site = self._look()
        if self._made_a_node():
            self._numbers.append(_newest_node())
            self._makers.append(site)
        return site

    def passing(self) -> None:
        """Call this at an op that needs no site, though its autograd node may run other ops."""
        if self._made_a_node():
            self.here()

    def _made_a_node(self) -> bool:
        # Each thread counts for itself, and a card's backward pass has a thread of its own.
        return _newest_node() > self._numbers[-1] and threading.get_ident() == self._thread

    def _look(self) -> Site:
        node = torch._C._current_autograd_node()
        users, calls = self._stack()
        module = self._path(calls, users) if calls else ""
        if node is not None and not calls:
            maker = self._maker(node._sequence_nr())
            if not users:
                return maker._replace(backward=True)
            module = maker.module  # the line is in a backward pass that the user wrote
        code, line = (users[0].f_code, users[0].f_lineno) if users else (None, 0)
        key = (node is not None, module, code, line)
        if key not in self._sites:
            file = code.co_filename if code else ""
            text = linecache.getline(file, line).strip()[:_LONGEST_CODE]
            self._sites[key] = Site(key[0], module, f"{file}:{line}" if code else "", text)
        return self._sites[key]

    def _maker(self, number: int) -> Site:
        if number > _newest_node() and number > self._numbers[-1] + 1:  # it accumulates into a leaf
            return Site()
        return self._makers[max(bisect_right(self._numbers, number) - 1, 0)]

    def _stack(self) -> tuple[list[FrameType], list[Module]]:
        """The user's frames and the modules being called, the innermost first."""
        users, calls = [], []
        frame: FrameType | None = sys._getframe(2)
        while frame and (code := frame.f_code) is not self._boundary:
            if code is _BEGINS_BACKWARD:
                break
            if code is _CALLS_A_MODULE:
                calls.append(frame.f_locals["self"])
            elif _is_users(frame.f_globals.get("__name__")):
                users.append(frame)
            frame = frame.f_back
        return users, calls

    def _path(self, calls: Sequence[Module], users: Sequence[FrameType]) -> str:
        if calls[0] not in self._paths:
            outer = ""
            for module in reversed(calls):
                if module not in self._paths:
                    self._name(module, outer, users)
                outer = self._paths[module]
        return self._paths[calls[0]]

    def _name(self, module: Module, outer: str, users: Sequence[FrameType]) -> None:
        """Name a module that no known one holds: after a variable if it can be, else its class."""
        name, root = "", module
        if self._paths or _called_by_a_user(self._boundary):
            name = ".".join(filter(None, (outer, type(module).__name__)))
            holders = [
                (variable, each)
                for frame in reversed(users)
                for variable, each in _variables(frame)
                if any(part is module for part in each.modules())
            ]
            # In `for layer in model.layers`, the model says more than the loop's variable.
            name, root = max(holders, key=lambda h: len([*h[1].modules()]), default=(name, root))
        for path, part in root.named_modules(prefix=name):
            self._paths.setdefault(part, path)


def _newest_node() -> int:
    return int(torch._C._autograd._get_sequence_nr()) - 1


def _called_by_a_user(boundary: CodeType) -> bool:
    """Whether the outermost module is called by the user's code, or is itself the workload."""
    by_user = False
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not boundary:
        if frame.f_code is _CALLS_A_MODULE:
            by_user = False
        else:
            by_user |= _is_users(frame.f_globals.get("__name__"))
        frame = frame.f_back
    return by_user


def _variables(frame: FrameType) -> Iterator[tuple[str, Module]]:
    for name, value in (*frame.f_globals.items(), *frame.f_locals.items()):
        if isinstance(value, Module) and name != "self":
            yield name, value
        elif type(value) in (list, tuple, dict) and not name.startswith("__"):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", v) for key, v in items if isinstance(v, Module))
