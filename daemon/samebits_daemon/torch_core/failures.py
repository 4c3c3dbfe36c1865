"""Gives an exception its status and its one-line reason."""

import errno
import os
import re
import sysconfig
import traceback
from pathlib import Path

import torch

from samebits import errors
from samebits.errors import InvalidRequestError
from samebits.records import Status
from samebits_daemon.model.evidence import Runs
from samebits_daemon.tensors.blob_store import DamagedTensorError
from samebits_daemon.torch_core.errors import UnsupportedError

_REFUSAL = "does not have a deterministic implementation"
# Only torch's own ways of saying that a device, dtype or build cannot. A looser match would let a
# broken workload pass for a harmless gap.
_CANNOT = re.compile(
    r"not implemented for '\w+'"
    r"|Could not run '[\w:.]+' with arguments from the '\w+' backend"
    r"|is not currently implemented for the \w+ device"
    r"|Required aspect \w+ is not supported on the device"
    r"|Low precision dtypes not supported"
    r"|Unsupported dtype (Half|BFloat16|ComplexHalf)"
    r"|derivative for \S+ is not implemented"
    r"|requires compiling PyTorch with"
    r"|No available kernel\. Aborting|No viable backend for scaled_dot_product_attention"
    r"|Jiterator is only supported on"
    r"|`driver` other than `gels` is not supported"
)
_LONGEST_REASON = 600
# By the system's own words, since a compiler or a library passes on only those.
_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class PartialError(UnsupportedError):
    """One part of a check cannot be made. What the other showed is still recorded."""

    def __init__(self, reason: str, runs: Runs) -> None:
        super().__init__(reason)
        self.runs = runs


def classify(error: BaseException) -> tuple[Status, str]:
    text = " ".join(str(error).split())
    if isinstance(error, UnsupportedError):
        status = Status.UNSUPPORTED
    elif isinstance(error, RuntimeError) and _REFUSAL in text:
        status, text = Status.REFUSED, text[: text.index(_REFUSAL) + len(_REFUSAL)]
    elif isinstance(error, RuntimeError | AssertionError) and _CANNOT.search(text):
        status, text = Status.UNSUPPORTED, text.split(". ")[0]
    else:
        # Trouble with the node's disk says nothing of the workload, so no verdict may rest on it.
        lost = isinstance(error, DamagedTensorError) or any(each in text for each in _DISK_FULL)
        status = Status.LOST if lost else Status.ERROR
        text = _describe(error, text[:_LONGEST_REASON])
    return status, text.encode(errors="backslashreplace").decode()


def _describe(error: BaseException, text: str) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg} ({Path(error.filename).name}, line {error.lineno})"
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        text = f"out of memory: {text}"
    elif not isinstance(error, InvalidRequestError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text + users_line(error)


def users_line(error: BaseException) -> str:
    packages = (Path(errors.__file__).parent, Path(__file__).parents[1])
    libraries = (sysconfig.get_path("stdlib"), str(Path(torch.__file__).parents[1]), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith((*libraries, *(f"{folder}/" for folder in packages))):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""
