"""A result is the named outputs of one run. The digest of its file is the digest of the run.

It covers names, dtypes, shapes and values in order, but not strides. 0.0 and -0.0 differ, and all
NaNs are one value.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.tensors import container
from samebits_daemon.tensors.blob_store import Bytes

_COMPONENT = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Output:
    dtype: str
    shape: tuple[int, ...]
    data: Bytes  # row-major

    def values(self) -> NDArray[Any]:
        """Flat, with a complex number as two real ones."""
        return np.frombuffer(self.data, _element_type(self.dtype))


@cache
def _element_type(dtype: str) -> np.dtype[Any]:
    name = _COMPONENT.get(dtype, dtype)
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # imported late, since it takes half as long as importing torch

    return np.dtype(getattr(ml_dtypes, name, name))


def _with_one_nan(output: Output) -> Bytes:
    if output.dtype not in FORMATS:
        return output.data
    if output.dtype == "bfloat16":  # test the bits, so that a runner need not import ml_dtypes
        values: NDArray[Any] = np.frombuffer(output.data, np.uint16)
        nans, nan = values & 0x7FFF > 0x7F80, float(0x7FC0)
    else:
        values, nan = output.values(), np.nan
        with np.errstate(invalid="ignore"):
            nans = np.isnan(values)
    if not np.count_nonzero(nans):
        return output.data
    values = values.copy()
    values[nans] = nan
    return values.tobytes()


def pack_result(outputs: Mapping[str, Output]) -> list[Bytes]:
    header = {"outputs": [[name, out.dtype, out.shape] for name, out in outputs.items()]}
    return container.pack(header, [_with_one_nan(out) for out in outputs.values()])


def unpack_result(blob: Bytes) -> dict[str, Output]:
    header, buffers = container.unpack(blob)
    return {
        name: Output(dtype, tuple(shape), data)
        for (name, dtype, shape), data in zip(header["outputs"], buffers, strict=True)
    }
