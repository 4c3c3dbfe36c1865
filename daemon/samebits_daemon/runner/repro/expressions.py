"""Writes values and functions as Python expressions."""

import ast
import keyword
import math
import operator
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from samebits_daemon.runner.repro.source import Source, bindings, is_absent, parsed, text_of
from samebits_daemon.torch_core import classes, values
from samebits_daemon.torch_core.errors import UnsupportedError

_NAMESPACES = ("nn.functional", "linalg", "fft", "special", "", "Tensor", "sparse", "masked")
_SUITES = "samebits_daemon.suites."


def literal(text: str) -> str:
    """Users' text goes into code through this alone."""
    quoted = repr(str.__str__(text))
    return f'"{quoted[1:-1]}"' if '"' not in text and "'" not in text else quoted


class ExpressionWriter:
    """Whatever an expression needs is added to the source."""

    def __init__(self, source: Source, tensors: Mapping[str, torch.Tensor] | None = None) -> None:
        self._source = source
        self._names = {id(tensor): name for name, tensor in (tensors or {}).items()}

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> list[str]:
        plain = all(k.isascii() and k.isidentifier() and not keyword.iskeyword(k) for k in kwargs)
        named = [f"{k}={self(v)}" for k, v in kwargs.items()] if plain else [f"**{self(kwargs)}"]
        return [*map(self, args), *named]

    def __call__(self, value: Any) -> str:
        match value:
            case torch.Tensor() if id(value) in self._names:
                return f"t[{literal(self._names[id(value)])}]"
            case PackedSequence():
                sizes = f"torch.tensor({value.batch_sizes.tolist()}, device='cpu')"
                parts = ", ".join([self(value.data), sizes, *map(self, value[2:])])
                return f"torch.nn.utils.rnn.PackedSequence({parts})"
            case Enum():
                return f"{self._class(type(value))}({self(value.value)})"
            case tuple() | list() | Mapping() if type(value) not in values.PLAIN:
                return self._container(value)
            case str():
                return literal(value)
            case float():
                return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
            case complex():
                return f"complex({self(value.real)}, {self(value.imag)})"
            case None | int() | range() | torch.Size():
                return repr(value)
            case torch.dtype() | torch.layout() | torch.memory_format():
                return str(value)
            case torch.device():
                return "DEVICE"
            case tuple():
                return f"({', '.join(map(self, value))}{',' * (len(value) == 1)})"
            case list():
                return f"[{', '.join(map(self, value))}]"
            case dict():
                return "{" + ", ".join(f"{self(k)}: {self(v)}" for k, v in value.items()) + "}"
            case slice():
                return f"slice({self(value.start)}, {self(value.stop)}, {self(value.step)})"
            case partial():
                self._source.imports.add("from functools import partial")
                given = self.arguments((value.func, *value.args), value.keywords)
                return f"partial({', '.join(given)})"
        return "..." if value is Ellipsis else self._code(value)

    def _container(self, value: Any) -> str:
        kind = self._class(type(value))
        items = self(dict(value) if isinstance(value, Mapping) else list(value))
        if type(value) is defaultdict:
            return f"{kind}({self(value.default_factory)}, {items})"
        return f"{kind}._make({items})" if hasattr(value, "_make") else f"{kind}({items})"

    def _class(self, kind: type) -> str:
        """A library's class is imported. The user's own is looked up as a runner does."""
        module = sys.modules.get(kind.__module__)
        spec = getattr(module, "__spec__", None)
        if spec and spec.origin and vars(module).get(kind.__name__) is kind:
            return self._code(kind)
        self._source.define("input_classes", "input_classes = current_classes()", classes.__name__)
        self._source.take(classes.__name__, "find_class")
        only_fields = ", True" * values.has_only_fields(kind)
        return f"find_class({literal(classes.class_name(kind))}, input_classes{only_fields})"

    def _code(self, value: Any) -> str:
        if path := _public_paths().get(id(value)):
            return path
        if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            return f"torch.ops.{value}"
        module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
        if not is_absent(module) and getattr(sys.modules.get(module), name, None) is value:
            module = module.removeprefix("_") if module == "_operator" else module
            self._source.imports.add(f"import {module}")
            return f"{module}.{name}"
        if isinstance(value, FunctionType):
            return self._function(value)
        for module in [each for each in sys.modules if each.startswith(_SUITES)]:
            for name, each in vars(sys.modules[module]).items():
                if each is value:
                    self._source.take(module, name)
                    return name
        if hasattr(type(value), "__members__"):  # of an enum, Python's or pybind's
            return f"{self._code(type(value))}.{value.name}"
        if is_dataclass(value) and not isinstance(value, type):
            given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
            return f"{self._code(type(value))}({', '.join(self.arguments((), given))})"
        if isinstance(value, torch.nn.Module) and not value.state_dict():
            with suppress(AttributeError, TypeError):
                if vars(getattr(torch.nn, type(value).__name__)()) == vars(value):
                    return f"torch.nn.{type(value).__name__}()"
        raise UnsupportedError(f"a {type(value).__name__} in the workload cannot be written out")

    def _function(self, function: FunctionType) -> str:
        """By its source, with the values that it has captured."""
        module, node = function.__globals__["__name__"], _node_of(function)
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        captured = dict(zip(function.__code__.co_freevars, cells, strict=True))
        for default, value in zip(node.args.defaults, function.__defaults__ or (), strict=True):
            if isinstance(default, ast.Name) and default.id not in bindings(module):
                captured[default.id] = value
        for name, value in captured.items():
            if (text := self._captured(name, value, node)) != name:
                self._source.define(name, f"{name} = {text}")
        if isinstance(node, ast.FunctionDef):
            self._source.define(node.name, text_of(node, module), module)
            return node.name
        self._source.resolve(ast.unparse(node), module)
        return ast.unparse(node)

    def _captured(self, name: str, value: Any, function: ast.AST) -> str:
        """Of an object that cannot be written out, the attributes that the function reads."""
        try:
            return self(value)
        except UnsupportedError:
            uses = [n for n in ast.walk(function) if isinstance(n, ast.Name) and n.id == name]
            nodes = ast.walk(function)
            read = [n.attr for n in nodes if isinstance(n, ast.Attribute) and n.value in uses]
            if len(read) != len(uses):
                raise
        self._source.imports.add("from types import SimpleNamespace")
        given = self.arguments((), {each: getattr(value, each) for each in read})
        return f"SimpleNamespace({', '.join(given)})"


def _node_of(function: FunctionType) -> ast.Lambda | ast.FunctionDef:
    code = function.__code__
    places = [(line, at) for line, _, at, end in code.co_positions() if line and at and end]
    around = [
        node
        for node in _functions(function.__globals__["__name__"]).get(code.co_firstlineno, ())
        if getattr(node, "name", "<lambda>") == code.co_name
        and all(
            (node.lineno, node.col_offset) <= place < (node.end_lineno, node.end_col_offset)
            for place in places
        )
    ]
    if not around:
        raise UnsupportedError(f"the source of {function.__qualname__} cannot be found")
    return around[-1]  # the innermost


@cache
def _functions(module: str) -> dict[int, list[ast.Lambda | ast.FunctionDef]]:
    """By their first lines."""
    found: dict[int, list[ast.Lambda | ast.FunctionDef]] = {}
    for node in ast.walk(parsed(module)[0]):
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


@cache
def _public_paths() -> dict[int, str]:
    """torch's functions by identity: their own `__module__` is often a private one."""
    paths: dict[int, str] = {}
    for namespace in _NAMESPACES:
        owner = operator.attrgetter(namespace)(torch) if namespace else torch
        for name in dir(owner) if isinstance(owner, type) else list(vars(owner)):
            value = getattr(owner, name)
            own_name = getattr(value, "__name__", "") if callable(value) else ""
            if own_name and str(own_name).endswith(name):
                paths.setdefault(id(value), ".".join(filter(None, ("torch", namespace, name))))
    return paths
