"""Finds the tensors that a function uses without taking them as arguments, and replaces them.

In `def f(x): return model(x)` they are the model's weights. Each is named by its path, such as
`model.linear.weight`, which is the same in every process.
"""

import random
import site
import sys
import sysconfig
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import takewhile
from operator import eq, setitem
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor

Put = Callable[[Any], object]  # writes another value where one was found
Member = tuple[str, Any, Put | None]  # with its name

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_HOLD_NO_TENSOR = (*_PLAIN, *weakref.ProxyTypes)
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    *torch.__path__,
)


def module_state(function: object) -> dict[str, Tensor]:
    if not isinstance(function, torch.nn.Module):
        return {}
    return dict(function.named_parameters()) | dict(function.named_buffers())


class Captured:
    """Make it once the workload's file is imported. It runs none of the user's code."""

    def __init__(self, function: object, same_as: object = None, reference: object = None) -> None:
        self.tensors: dict[str, Tensor] = {}  # as the file made them
        self.modules: dict[str, torch.nn.Module] = {}  # by path
        self._function = function
        self._optimizer_paths: list[str] = []
        self._names: dict[int, str] = {}  # by the tensor's id
        self._copies: list[Tensor] = []  # kept, so that their ids are not used again
        self._places: list[tuple[str, Put]] = []
        self._optimizers: dict[torch.optim.Optimizer, Any] = {}  # each with its own state
        self._rewinds: list[Callable[[], object]] = []
        # A tied weight takes the name that torch gives it.
        for name, tensor in module_state(function).items():
            self._named(tensor, name)
        self.of_function = self._search("", function)
        self.of_same_as = self._search("same_as", same_as)
        self.of_reference = self._search("reference", reference)

    def __bool__(self) -> bool:
        return bool(self.tensors or self._rewinds)

    def bind(self, state: Mapping[str, Tensor]) -> None:
        """Put these in the place of the tensors of their names, and all the others back.

        They stay until the next `bind`, since a backward pass may run the function's code again.
        Each random generator, learning rate and module that was found goes back to its first state.
        """
        bound = {name: state.get(name, own) for name, own in self.tensors.items()}
        for name in bound.keys() - self.of_function:  # frozen as constants, but they may be trained
            if self.tensors[name].requires_grad and not bound[name].requires_grad:
                bound[name] = bound[name].detach().requires_grad_()
        for rewind in self._rewinds:
            rewind()
        for name, put in self._places:
            put(bound[name])
        # An optimiser finds its state by each parameter's identity, and adds to it in a step.
        for optimizer, own in self._optimizers.items():
            keys = (bound.get(self._names.get(id(key), ""), key) for key in own)
            optimizer.state = defaultdict(dict, zip(keys, map(dict, own.values()), strict=True))

    def held(self) -> dict[str, Tensor]:
        """The function's tensors as they are now, with the new ones that `bind` will remove."""

        def is_removed(name: str) -> bool:
            path, _, attribute = name.rpartition(".")
            in_module = path in self.modules and attribute.isidentifier()
            return in_module or name.startswith(tuple(self._optimizer_paths))

        now = Captured(self._function).tensors if self else {}
        return {name: x for name, x in now.items() if name in self.of_function or is_removed(name)}

    def _search(self, root: str, start: object) -> set[str]:
        """Breadth first, so that a tensor gets its shortest name."""
        found: list[tuple[str, Tensor, Put]] = []
        seen: dict[int, object] = {}
        waiting: deque[Member] = deque([(root, start, None)])
        while waiting:
            name, value, put = waiting.popleft()
            if isinstance(value, Tensor):
                found += [(name, value, put)] if put and _can_be_frozen(value) else []
            elif isinstance(value, tuple) or id(value) not in seen:  # a tuple changes in each place
                seen[id(value)] = value
                if isinstance(value, torch.optim.Optimizer):
                    self._optimizers[value] = value.state
                    self._optimizer_paths.append(f"{name}.state[")
                if isinstance(value, torch.nn.Module):
                    self.modules.setdefault(name, value)
                self._rewinds += _rewinds(value)
                members = _members(name, value, put)
                waiting += (each for each in members if type(each[1]) not in _HOLD_NO_TENSOR)
        # A copy would not see what the function writes through an array on the same memory.
        arrays = [address for address in map(_address, seen.values()) if address]
        if root:
            self._name_copies({id(x): (name, x) for name, x, _ in reversed(found)}.values())
        places = [
            (self._named(x, name), put) for name, x, put in found if not _covers_any(x, arrays)
        ]
        self._places += places
        return {name for name, _ in places}

    def _name_copies(self, found: Collection[tuple[str, Tensor]]) -> None:
        """Names another function's copy of a weight like the weight, so it gets that gradient."""
        reached = {self._names.get(id(x)) for _, x in found}
        ours = {name: self.tensors[name] for name in self.of_function - reached}
        theirs = {name: x for name, x in found if id(x) not in self._names}
        for name, copy in theirs.items():
            original = _likest(name, copy, ours)
            if original and _likest(original, ours[original], theirs) == name:
                self._names[id(copy)] = original
                self._copies.append(copy)

    def _named(self, tensor: Tensor, name: str) -> str:
        if id(tensor) not in self._names:
            while name in self.tensors:  # two functions may each have a variable of one name
                name += "'"
            self._names[id(tensor)], self.tensors[name] = name, tensor
        return self._names[id(tensor)]


def _likest(name: str, tensor: Tensor, others: Mapping[str, Tensor]) -> str:
    """The name of the one that equals it. Among several, the one whose path ends most alike."""

    def form(x: Tensor) -> object:
        return x.shape, x.dtype, x.device, x.layout, x.requires_grad

    dense = tensor.layout is torch.strided and tensor.element_size() > 1
    ends = {
        other: sum(takewhile(bool, map(eq, name.split(".")[::-1], other.split(".")[::-1])))
        for other, x in others.items()
        if dense and form(x) == form(tensor) and torch.equal(x, tensor)
    }
    best = [other for other, length in ends.items() if length == max(ends.values())]
    return best[0] if len(best) == 1 else ""


def _rewinds(value: Any) -> Iterator[Callable[[], object]]:
    """Functions that restore a generator, a schedule or a module to its present state."""
    numpy = sys.modules.get("numpy.random")
    if isinstance(value, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
        for table in getattr(value, "param_groups", [vars(value)]):
            yield partial(table.update, {k: v for k, v in table.items() if not _holds_tensors(v)})
    elif isinstance(value, torch.nn.Module | torch.amp.GradScaler):
        for table in (vars(value), vars(value).get("_buffers"), vars(value).get("_parameters")):
            if isinstance(table, dict):
                yield partial(_restore_data, table, dict(table))
        # Hugging Face adds hooks in a call, and sets a flag so that it does not add them twice.
        for hooks in (vars(value).get("_forward_hooks"), vars(value).get("_forward_pre_hooks")):
            if isinstance(hooks, dict):
                yield partial(_drop_new, hooks, set(hooks))
    # The global generators are seeded instead.
    elif type(value) is torch.Generator and value is not torch.default_generator:
        yield partial(value.set_state, value.get_state())
    elif type(value) is random.Random and value is not vars(random)["_inst"]:
        yield partial(value.setstate, value.getstate())
    elif numpy and type(value) is numpy.RandomState and value is not numpy.mtrand._rand:
        yield partial(value.set_state, value.get_state(legacy=False))
    elif numpy and type(value) is numpy.Generator:
        yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)


def _restore_data(table: dict[str, Any], own: dict[str, Any]) -> None:
    """Undoes a counter or a cached tensor. A compiled function, or any other object, may stay."""
    for key in [key for key, x in table.items() if x is not own.get(key, own) and _is_data(x)]:
        if key not in own:
            del table[key]
        elif _is_data(own[key]):
            table[key] = own[key]


def _drop_new(table: dict[Any, Any], own: set[Any]) -> None:
    for key in table.keys() - own:
        del table[key]


def _is_data(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_data, value))
    return isinstance(value, Tensor | torch.utils.hooks.RemovableHandle) or type(value) in _PLAIN


def _holds_tensors(value: object) -> bool:
    return any(isinstance(x, Tensor) for x in (value if isinstance(value, list) else [value]))


def _address(value: Any) -> int | None:
    """Of a numpy array's memory."""
    numpy = sys.modules.get("numpy")
    return int(value.ctypes.data) if numpy and type(value) is numpy.ndarray else None


def _covers_any(tensor: Tensor, addresses: list[int]) -> bool:
    if not addresses or tensor.layout is not torch.strided:
        return False
    storage = tensor.untyped_storage()
    return any(0 <= address - storage.data_ptr() < storage.nbytes() for address in addresses)


def _can_be_frozen(tensor: Tensor) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.is_mkldnn
    return type(tensor) in (Tensor, torch.nn.Parameter) and not special


def _members(name: str, value: Any, put: Put | None) -> Iterator[Member]:
    if isinstance(value, FunctionType):
        yield from _used_by(value)
    elif isinstance(value, MethodType):
        yield from ((name, value.__self__, None), (name, value.__func__, None))
    elif isinstance(value, staticmethod | classmethod):
        yield name, value.__func__, None
    elif isinstance(value, partial):
        yield name, value.func, None
        yield from _in_tuple(_dotted(name, "args"), value.args, partial(_set_args, value))
        yield from _attributes(name, value.keywords)
    elif isinstance(value, tuple):
        yield from _in_tuple(name, value, put)
    elif isinstance(value, list):
        yield from ((f"{name}[{i}]", x, partial(setitem, value, i)) for i, x in enumerate(value))
    elif isinstance(value, dict):
        for key in sorted((key for key in value if type(key) in _PLAIN), key=repr):
            yield f"{name}[{key!r}]", value[key], partial(setitem, value, key)
    elif isinstance(value, type):
        for owner in value.__mro__:
            if is_users(getattr(sys.modules.get(owner.__module__), "__file__", "unknown")):
                for key, member in vars(owner).items():
                    yield f"{owner.__name__}.{key}", member, partial(setattr, owner, key)
    elif not isinstance(value, ModuleType):
        yield from _of_object(name, value)


def _of_object(name: str, value: object) -> Iterator[Member]:
    own = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    if not isinstance(own, dict):
        return
    tables = ("_parameters", "_buffers", "_modules") if isinstance(value, torch.nn.Module) else ()
    for table in tables:
        if isinstance(own.get(table), dict):  # a scripted module keeps its own in C++
            yield from _attributes(name, own[table])
    yield from (each for each in _attributes(name, own) if each[0].split(".")[-1] not in tables)
    if isinstance(value, torch.optim.Optimizer):
        yield f"{name}.state", list(value.state.values()), None
    yield name, type(value), None


def _used_by(function: FunctionType) -> Iterator[Member]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents, partial(setattr, cell, "cell_contents")
        except ValueError:  # it was never assigned
            continue
    put_defaults = partial(setattr, function, "__defaults__")
    yield from _in_tuple(f"{function.__name__}.defaults", function.__defaults__ or (), put_defaults)
    yield from _attributes("", function.__kwdefaults__ or {})
    if is_users(code.co_filename):
        yield from _named_in("", function.__globals__, list(_names_in(code)), set())


def _named_in(
    prefix: str, variables: dict[str, Any], names: list[str], seen: set[int]
) -> Iterator[Member]:
    """The globals that some code names, also through a user's module, as in `models.encoder`."""
    seen.add(id(variables))
    for name in (name for name in dict.fromkeys(names) if name in variables):
        path, value = _dotted(prefix, name), variables[name]
        if not issubclass(type(value), ModuleType):
            yield path, value, partial(setitem, variables, name)
        elif id(vars(value)) not in seen and is_users(vars(value).get("__file__")):
            yield from _named_in(path, vars(value), names, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _attributes(name: str, table: dict[str, Any]) -> Iterator[Member]:
    for key, value in table.items():
        yield _dotted(name, key), value, partial(setitem, table, key)


def _in_tuple(name: str, value: tuple[Any, ...], put: Put | None) -> Iterator[Member]:
    """A tuple cannot be changed, so a new one takes its place."""
    items, make = list(value), getattr(value, "_make", type(value))

    def put_item(index: int, item: Any) -> None:
        items[index] = item
        if put:
            put(make(items))

    for index, item in enumerate(value):
        yield f"{name}[{index}]", item, partial(put_item, index) if put else None


def _set_args(function: Any, args: tuple[Any, ...]) -> None:
    function.__setstate__((function.func, args, function.keywords, vars(function)))


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def is_users(file: str | None) -> bool:
    """A library's globals are left alone. Its objects are searched wherever a user holds one."""
    return file is not None and not (file.startswith(_LIBRARIES) or "/site-packages/" in file)
