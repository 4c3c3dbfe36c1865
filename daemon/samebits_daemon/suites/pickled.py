"""Turns a function and its inputs from a live process into the source of a workload file.

They then reach runners and nodes, and are stored with a sweep, like any user's file.
"""

import base64
import io
import marshal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch

from samebits.errors import InvalidRequestError
from samebits_daemon.suites.storages import Storages

_PROTOCOL = 4
_MOST_BYTES = 256 << 20  # every job carries the source, and the store keeps it in one row
_USE_A_FILE = "Declare it with @samebits.workload in a file, which the runners import themselves"
_SOURCE = '''\
"""Written by samebits.check. It needs cloudpickle, and the same version of Python."""

import base64
import io

import torch

import samebits

PICKLED = "{pickled}"

torch.set_default_dtype({default_dtype})
function, inputs, options = torch.load(
    io.BytesIO(base64.b64decode(PICKLED)), map_location="cpu", weights_only=False
)
samebits.workload(inputs=lambda: inputs, **options)(function)
'''
_registering = threading.Lock()


def _save(everything: object, file: io.BytesIO) -> None:
    """Pickles it twice: the first time only to find every tensor that shares a storage."""
    storages = Storages()

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, torch.Tensor):
                storages.note(value)
            is_storage = isinstance(value, torch.TypedStorage | torch.UntypedStorage)
            return "left out" if is_storage else None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, torch.Tensor):
                return storages.reduce(value, _PROTOCOL)
            # cloudpickle blanks the name of its file, by which errors and first ops are located.
            if isinstance(value, CodeType):
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    Finder(io.BytesIO(), _PROTOCOL).dump(everything)
    # Unlike plain pickling, torch's keeps tensors that share memory together.
    pickling = SimpleNamespace(Pickler=Pickler, __name__=cloudpickle.__name__)
    torch.save(everything, file, pickle_module=pickling, pickle_protocol=_PROTOCOL)


def source_of(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    options: Mapping[str, Any],
    uninstalled: Sequence[ModuleType],
) -> bytes:
    """`options` are those of `samebits.workload`. Code of `uninstalled` modules goes along."""
    buffer = io.BytesIO()
    given = SimpleNamespace(args=tuple(inputs), kwargs=dict(keywords))
    try:
        with _by_value(uninstalled):
            _save((function, given, dict(options)), buffer)
    except Exception as error:
        raise InvalidRequestError(
            f"{options['name']} cannot be sent to a runner, since it uses something that cannot "
            f"be pickled ({type(error).__name__}: {error}). {_USE_A_FILE}"
        ) from error
    if buffer.tell() > _MOST_BYTES:
        raise InvalidRequestError(
            f"{options['name']} and its inputs take {buffer.tell() >> 20:,} MiB, and "
            f"{_MOST_BYTES >> 20} is the most. {_USE_A_FILE}"
        )
    pickled = base64.b64encode(buffer.getbuffer()).decode()
    return _SOURCE.format(pickled=pickled, default_dtype=torch.get_default_dtype()).encode()


@contextmanager
def _by_value(modules: Sequence[ModuleType]) -> Iterator[None]:
    """Pickles these modules by value, and then restores cloudpickle's global list."""
    with _registering, ExitStack() as undo:
        theirs = cloudpickle.list_registry_pickle_by_value()
        for module in (each for each in modules if each.__name__ not in theirs):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
