"""Turns a suite into its workloads. A user's file is run from the source that came with it."""

import importlib
import importlib.util
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from importlib.machinery import ModuleSpec
from typing import Any, TextIO, cast

from samebits._workload import declared
from samebits.errors import InvalidRequestError
from samebits_daemon.model.cases import Suite
from samebits_daemon.suites.capture.workloads import captured_workloads
from samebits_daemon.suites.neighbours import Neighbours, SourceLoader
from samebits_daemon.suites.workload import Workload, from_declaration
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.classes import SUITE_MODULE, current_classes
from samebits_daemon.torch_core.failures import users_line

_LONGEST_MESSAGE = 300


def load_suite(suite: Suite, tensors: BlobStore | None = None) -> dict[str, Workload]:
    """`tensors` are the files that this node has been sent."""
    if suite.is_capture:
        assert tensors is not None
        workloads = captured_workloads(suite, tensors)
    elif suite.path:
        workloads = _load_file(suite, tensors)
    else:
        workloads = importlib.import_module(f"samebits_daemon.suites.{suite.name}").workloads()
    by_name: dict[str, Workload] = {}
    for workload in workloads:
        if by_name.setdefault(workload.info.name, workload) is not workload:
            raise InvalidRequestError(
                f"two workloads are named {workload.info.name!r}: give one a name="
            )
    if not by_name:
        raise InvalidRequestError(
            "it has no workloads: mark a function with @samebits.workload(inputs=...). "
            + _for_a_script(suite)
        )
    return by_name


def _load_file(suite: Suite, tensors: BlobStore | None) -> list[Workload]:
    neighbours = Neighbours(suite)
    neighbours.activate()
    declared.clear()
    with _explaining_failures(suite):
        if suite.module:
            importlib.import_module(suite.module)
        else:
            _run_alone(suite, tensors)
    classes = current_classes()
    return [
        replace(from_declaration(each), classes=classes, neighbours=neighbours) for each in declared
    ]


def _run_alone(suite: Suite, tensors: BlobStore | None) -> None:
    # Not under the file's own name: a user's `random.py` must not replace the library's.
    name = SUITE_MODULE + suite.digest
    loader = SourceLoader(suite.path, suite.source)
    module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    sys.modules[name] = module
    if suite.tensors and tensors:  # samebits.check wrote it
        for digest in suite.tensors:
            tensors.verify(digest)
        vars(module)["path_of"] = tensors.path
    loader.exec_module(module)


@contextmanager
def _explaining_failures(suite: Suite) -> Iterator[None]:
    errors, program = _Watched(sys.stderr), sys.argv[0]
    sys.argv[0] = suite.path  # a parser names it in its messages
    try:
        with redirect_stderr(cast(TextIO, errors)):
            yield
    except SystemExit as error:
        raise InvalidRequestError(
            f"it exits as it is imported{users_line(error)}: {_exit_message(error, errors.tail)}. "
            f"A workload file gets no arguments. {_for_a_script(suite)}"
        ) from None
    except ModuleNotFoundError as error:
        if suite.tensors:
            raise
        raise InvalidRequestError(
            f"ModuleNotFoundError: {error}{users_line(error)}. It is not installed on this node, "
            "and no import statement led to it beside the file, in the file's package, or in the "
            "folder where samebits or its daemon was started"
        ) from None
    finally:
        sys.argv[0] = program


class _Watched:
    """A stream that remembers the end of what it wrote. A file's logger may go on using it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.tail = stream, ""

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        self.tail = (self.tail + text)[-4 * _LONGEST_MESSAGE :]
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _exit_message(error: SystemExit, printed: str) -> str:
    """A parser prints its usage and then the error, and exits with a number."""
    lines = printed.strip().splitlines()
    start = max((at for at, line in enumerate(lines) if "error" in line.lower()), default=-1)
    said = error.code if isinstance(error.code, str) else " ".join(lines[start:])
    return (said or f"status {error.code or 0}").strip().rstrip(".")[:_LONGEST_MESSAGE]


def _for_a_script(suite: Suite) -> str:
    script = shlex.quote(suite.path)
    return f"To check a whole script, run `samebits trace -- python {script} ARGUMENTS`"
