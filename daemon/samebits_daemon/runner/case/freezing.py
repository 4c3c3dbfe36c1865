"""Makes a workload's inputs, once, and turns them into cases."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.cases import NODE_HOLDS, Case, LargeInputs, Suite, too_large
from samebits_daemon.model.dtypes import FORMATS, coarsest
from samebits_daemon.model.names import stable_id
from samebits_daemon.runner.case.inputs import Convert, flattened, pack_flats
from samebits_daemon.runner.case.splitting import has_large, sizes_after, store_split
from samebits_daemon.runner.case.upstream import pack_upstream
from samebits_daemon.suites.workload import Sample, Workload
from samebits_daemon.tensors.blob_store import Bytes
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.ops import tensors_in
from samebits_daemon.torch_core.outputs import dtype_name, inexact
from samebits_daemon.torch_core.seeding import seed_everything


def freeze(
    suite: Suite,
    workload: Workload,
    dtype: str,
    keep: Callable[[list[Bytes]], str],
    *,
    split: bool = False,
    largest_case: int = 0,
) -> Iterator[Case]:
    """With `split`, large storages get files of their own, unless they exceed `largest_case`."""
    name = workload.info.name
    seed_everything(zlib.crc32(name.encode()))
    upstream_in = cache(lambda own: keep(pack_upstream(getattr(torch, own))))
    for number, sample in enumerate(workload.samples(dtype)):
        convert = _converter(getattr(torch, dtype)) if dtype and not workload.typed else None
        inputs, large, dtypes = _stored(sample, convert, keep, split, largest_case)
        own = coarsest(*dtypes) or next(iter(dtypes), "float32")
        own = dtype if workload.typed or dtype in dtypes else own
        tensors = tensors_in((sample.args, sample.kwargs, sample.state))
        upstream = (
            upstream_in(own) if own in FORMATS and any(t.requires_grad for t in tensors) else ""
        )
        yield Case(
            id=stable_id(
                suite.name, suite.digest, name, number, own, large.file if large else inputs
            ),
            suite=suite.name,
            workload=name,
            sample=number,
            dtype=own,
            inputs=inputs,
            large=large,
            upstream=upstream,
            skip=workload.skip,
            skips_accuracy=workload.skips_accuracy,
            captured=workload.info.captured,
            reduction=workload.info.reduction,
            declares_reference=workload.reference is not None,
            same_as=workload.same_as_name,
            declares_forms=bool(
                suite.path and (workload.same_as or workload.batch_dim is not None)
            ),
        )


def _stored(
    sample: Sample,
    convert: Convert | None,
    keep: Callable[[list[Bytes]], str],
    split: bool,
    largest_case: int,
) -> tuple[str, LargeInputs | None, list[str]]:
    """The digest of the inputs, where their large storages are, and all storages' dtypes."""
    layout, flats = flattened(sample)
    if not (split and has_large(flats)):
        parts, names = pack_flats(layout, flats, convert)
        return keep(parts), None, names
    convert = convert or (lambda flat: flat)
    dtypes, sizes = sizes_after(convert, flats)
    if largest_case and (why := too_large(sum(sizes), Check.FORWARD, largest_case, NODE_HOLDS)):
        raise UnsupportedError(why)
    return *store_split(layout, flats, convert, keep), list(map(dtype_name, dtypes))


def _converter(dtype: torch.dtype) -> Convert:
    def convert(flat: Tensor) -> Tensor:
        if not inexact(flat) or (flat.is_complex() and not dtype.is_complex):
            return flat
        if dtype.is_complex and not flat.is_complex():
            return torch.complex(flat.double(), flat.double().roll(1)).to(dtype)
        return flat.to(dtype)

    return convert
