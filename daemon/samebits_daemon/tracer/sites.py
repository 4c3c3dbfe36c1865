"""Finds where an op was called, from Python's stack and from autograd's current node.

Hooks would do for modules, but a module with hooks may take another path than one without.
"""

import linecache
import re
import sys
import sysconfig
import threading
from bisect import bisect_right
from collections.abc import Iterator, MutableMapping, Sequence
from types import CodeType, FrameType
from typing import NamedTuple

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from samebits_daemon.model.traces import Site

_CALLS_A_MODULE = Module._call_impl.__code__
_BEGINS_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_NEVER_NAMED = {"torch", "samebits", "samebits_daemon", "numpy", "typing_extensions"}
_BUILT_IN_SUITES = "samebits_daemon.suites."
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_INITIALISES = re.compile(r"__init__|_*init(ialize)?_\w+|\w+_init|reset_parameters")
_WRAPPERS = re.compile(r"(^|\.)(module|_orig_mod|_\w+_wrapped_module)(?=\.|$)")
_LONGEST_CODE = 200
_MOST_MAKERS = 200_000  # the backward ops of an older graph get no line


class _Code(NamedTuple):
    """What a function's frames mean for a site."""

    code: CodeType  # kept, so that no other takes its id
    is_named: bool  # whether a site may name its lines
    is_installed: bool  # if so, a line of the user's own is preferred
    phase: str


def _classify(frame: FrameType) -> _Code:
    code, module = frame.f_code, frame.f_globals.get("__name__")
    if not isinstance(module, str):  # generated code
        return _Code(code, False, False, "")
    phase = ""
    if module.startswith("torch.optim.") and "closure" not in code.co_name:
        phase = "optimiser"
    elif module == "torch.nn.init" or _INITIALISES.fullmatch(code.co_name):
        phase = "initialisation"
    elif code.co_name == "step" and "closure" in code.co_varnames:
        phase = "optimiser"
    if module.startswith(_BUILT_IN_SUITES):
        return _Code(code, module != f"{_BUILT_IN_SUITES}workload", False, phase)
    installed = bool(_INSTALLED.search(code.co_filename))
    standard = not installed and code.co_filename.startswith(_STANDARD_LIBRARY)
    named = not standard and module.partition(".")[0] not in _NEVER_NAMED
    return _Code(code, named, installed, phase)


class Sites:
    def __init__(self, boundary: CodeType | None = None) -> None:
        """Nothing outside a frame of `boundary` is part of a workload. A script has none."""
        self._boundary = boundary
        self._thread = threading.get_ident()
        self._paths: MutableMapping[Module, str] = WeakIdKeyDictionary()
        self._codes: dict[int, _Code] = {}
        self._sites: dict[tuple[bool, str, int, int, str], Site] = {}
        # Autograd numbers its nodes. These are the sites that made them, from each number on.
        self._numbers: list[int] = [_newest_node()]
        self._makers: list[Site] = [Site()]

    def here(self) -> Site:
        site = self._look()
        if self._made_a_node():
            self._numbers.append(_newest_node())
            self._makers.append(site)
            if len(self._makers) > 2 * _MOST_MAKERS:
                del self._numbers[1:_MOST_MAKERS], self._makers[1:_MOST_MAKERS]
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
        frame, calls, phase = self._stack()
        module = self._path(calls) if calls else ""
        if node is not None and not calls and phase != "optimiser":
            maker = self._maker(node._sequence_nr())
            if frame is None:
                return maker._replace(backward=True)
            module = maker.module  # the line is in a backward pass that the user wrote
        code, line = (frame.f_code, frame.f_lineno) if frame else (None, 0)
        key = (node is not None, module, id(code), line, phase)
        if key not in self._sites:
            file = code.co_filename if code else ""
            text = linecache.getline(file, line or 0).strip()[:_LONGEST_CODE]
            self._sites[key] = Site(key[0], module, f"{file}:{line}" if code else "", text, phase)
        return self._sites[key]

    def _maker(self, number: int) -> Site:
        if number > _newest_node() and number > self._numbers[-1] + 1:  # it accumulates into a leaf
            return Site()
        return self._makers[max(bisect_right(self._numbers, number) - 1, 0)]

    def _frames(self) -> Iterator[tuple[FrameType, _Code]]:
        frame: FrameType | None = sys._getframe(2)
        codes, boundary = self._codes, self._boundary
        while frame and (code := frame.f_code) is not boundary and code is not _BEGINS_BACKWARD:
            yield frame, codes.get(id(code)) or codes.setdefault(id(code), _classify(frame))
            frame = frame.f_back

    def _stack(self) -> tuple[FrameType | None, list[FrameType], str]:
        """The frame to name, the calls of modules (the innermost first), and the phase.

        A library's line is named if it belongs to a module, such as a Hugging Face model.
        Elsewhere, the user's line that called the library says more.
        """
        named = installed = None
        calls, phase = [], ""
        for frame, about in self._frames():
            if about.code is _CALLS_A_MODULE:
                calls.append(frame)
                named = named or installed
            elif named is None:
                if about.phase and not (phase or calls or installed):
                    phase = about.phase
                if about.is_installed and about.is_named:
                    installed = installed or frame
                elif about.is_named:
                    named = frame
        return named or installed, calls, phase

    def _path(self, calls: Sequence[FrameType]) -> str:
        if (path := self._paths.get(calls[0].f_locals["self"])) is None:
            path = ""
            modules = [frame.f_locals["self"] for frame in reversed(calls)]
            for depth, module in enumerate(modules):
                is_new = module not in self._paths and self._boundary is None
                if is_new and depth and module in modules[depth - 1].children():
                    self._name(modules[0], "")  # the model has gained a layer
                if module not in self._paths:
                    self._name(module, path)
                path = self._paths[module]
        return path

    def _name(self, module: Module, outer: str) -> None:
        """Name a module that no known one holds, and all its parts."""
        name, root = ".".join(filter(None, (outer, type(module).__name__))), module
        if self._boundary is None:
            # A script's variables are not read. Python would keep their values alive afterwards.
            for path, part in root.named_modules(prefix=name if outer else ""):
                plain = _WRAPPERS.sub("", path).lstrip(".")
                if not plain or plain[0].isdigit():  # a number alone says little
                    plain = f"{_unwrapped_name(root)}.{plain}".rstrip(".")
                self._paths.setdefault(part, plain)
            return
        if self._paths or self._called_by_a_user():
            holders = [
                (variable, each)
                for frame, about in reversed(list(self._frames()))
                if about.is_named
                for variable, each in _variables(frame)
                if any(part is module for part in each.modules())
            ]
            # In `for layer in model.layers`, the model says more than the loop's variable.
            name, root = max(holders, key=lambda h: len([*h[1].modules()]), default=(name, root))
        else:
            name = ""
        for path, part in root.named_modules(prefix=name):
            self._paths.setdefault(part, path)

    def _called_by_a_user(self) -> bool:
        """Whether the outermost module is called by the user's code, or is itself the workload."""
        by_user = False
        for _, about in self._frames():
            by_user = about.code is not _CALLS_A_MODULE and (by_user or about.is_named)
        return by_user


def _unwrapped_name(module: Module) -> str:
    """The class of the model inside DDP, FSDP or `torch.compile`."""
    inner = [part for name, part in module.named_children() if _WRAPPERS.fullmatch(name)]
    return _unwrapped_name(inner[0]) if inner else type(module).__name__.removeprefix("FSDP")


def _newest_node() -> int:
    return int(torch._C._autograd._get_sequence_nr()) - 1


def _variables(frame: FrameType) -> Iterator[tuple[str, Module]]:
    for name, value in (*frame.f_globals.items(), *frame.f_locals.items()):
        if isinstance(value, Module) and name != "self":
            yield name, value
        elif type(value) in (list, tuple, dict) and not name.startswith("__"):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", v) for key, v in items if isinstance(v, Module))
