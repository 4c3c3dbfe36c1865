"""Turns a function and its inputs from a live process into a workload file and its data.

The file reaches runners and nodes like any user's. The pickle and each large storage are stored and
sent as tensors are, so a model's weights are the same files as those of its frozen cases.
"""

import io
import marshal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch

from samebits.errors import InvalidRequestError, UnavailableError
from samebits_daemon.suites.storages import Storages, mapped
from samebits_daemon.tensors.blob_store import BlobStore, Bytes, digest_of

_PROTOCOL = 4
_USE_A_FILE = "Declare it with @samebits.workload in a file, which the runners import themselves"
_SOURCE = '''\
"""Written by samebits.check. It needs cloudpickle, and the same version of Python."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import torch

import samebits

# A runner says where its files are. A reproducer has them beside this file.
path_of = globals().get("path_of") or (lambda name: Path(__file__).parent / "tensors" / name)


def mapped(name, size):
    return torch.UntypedStorage.from_file(str(path_of(name)), shared=False, nbytes=size)


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return mapped if (module, name) == {mapped} else super().find_class(module, name)


torch.set_default_dtype({default_dtype})
function, inputs, options = torch.load(
    path_of("{pickled}"),
    map_location="cpu",
    pickle_module=SimpleNamespace(Unpickler=Unpickler, __name__="pickle"),
    weights_only=False,
)
samebits.workload(inputs=lambda: inputs, **options)(function)
'''
_registering = threading.Lock()


def _save(everything: object, file: io.BytesIO, keep: Callable[[Bytes], str]) -> None:
    """Pickles it twice: the first time only to find every tensor that shares a storage."""
    storages = Storages(keep)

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
    store: BlobStore,
) -> tuple[bytes, tuple[str, ...]]:
    """Returns the source, and the digests of the files in `store` that it reads.

    `options` are those of `samebits.workload`. Code of `uninstalled` modules goes along.
    """
    files: dict[str, None] = {}

    def keep(data: Bytes) -> str:
        digest = digest_of([data])
        try:
            if not store.is_whole(digest):
                store.put_as(digest, [data])
        except OSError as error:
            raise UnavailableError(f"cannot write to {store.folder}: {error.strerror}") from error
        files[digest] = None
        return digest

    buffer = io.BytesIO()
    given = SimpleNamespace(args=tuple(inputs), kwargs=dict(keywords))
    try:
        with _by_value(uninstalled):
            _save((function, given, dict(options)), buffer, keep)
    except UnavailableError:
        raise
    except Exception as error:
        raise InvalidRequestError(
            f"{options['name']} cannot be sent to a runner, since it uses something that cannot "
            f"be pickled ({type(error).__name__}: {error}). {_USE_A_FILE}"
        ) from error
    source = _SOURCE.format(
        pickled=keep(buffer.getbuffer()),
        mapped=(mapped.__module__, mapped.__name__),
        default_dtype=torch.get_default_dtype(),
    )
    return source.encode(), tuple(files)


@contextmanager
def _by_value(modules: Sequence[ModuleType]) -> Iterator[None]:
    """Pickles these modules by value, and then restores cloudpickle's global list."""
    with _registering, ExitStack() as undo:
        theirs = cloudpickle.list_registry_pickle_by_value()
        for module in (each for each in modules if each.__name__ not in theirs):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
