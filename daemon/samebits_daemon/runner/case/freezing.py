"""Makes a workload's inputs, once, and turns them into cases."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor

from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.dtypes import FORMATS, coarsest
from samebits_daemon.model.names import stable_id
from samebits_daemon.runner.case.inputs import Convert, pack_inputs
from samebits_daemon.runner.case.upstream import pack_upstream
from samebits_daemon.suites.workload import Workload
from samebits_daemon.tensors.blob_store import Bytes
from samebits_daemon.torch_core.ops import tensors_in
from samebits_daemon.torch_core.outputs import inexact
from samebits_daemon.torch_core.seeding import seed_everything


def freeze(
    suite: Suite, workload: Workload, dtype: str, keep: Callable[[list[Bytes]], str]
) -> Iterator[Case]:
    name = workload.info.name
    seed_everything(zlib.crc32(name.encode()))
    upstream_in = cache(lambda own: keep(pack_upstream(getattr(torch, own))))
    for number, sample in enumerate(workload.samples(dtype)):
        convert = _converter(getattr(torch, dtype)) if dtype and not workload.typed else None
        parts, dtypes = pack_inputs(sample, convert)
        own = coarsest(*dtypes) or next(iter(dtypes), "float32")
        own = dtype if workload.typed or dtype in dtypes else own
        tensors = tensors_in((sample.args, sample.kwargs, sample.state))
        upstream = (
            upstream_in(own) if own in FORMATS and any(t.requires_grad for t in tensors) else ""
        )
        inputs = keep(parts)
        yield Case(
            id=stable_id(suite.name, suite.digest, name, number, own, inputs),
            suite=suite.name,
            workload=name,
            sample=number,
            dtype=own,
            inputs=inputs,
            upstream=upstream,
            skip=workload.skip,
            skips_accuracy=workload.skips_accuracy,
            declares_reference=workload.reference is not None,
            declares_forms=bool(
                suite.path and (workload.same_as or workload.batch_dim is not None)
            ),
        )


def _converter(dtype: torch.dtype) -> Convert:
    def convert(flat: Tensor) -> Tensor:
        if not inexact(flat) or (flat.is_complex() and not dtype.is_complex):
            return flat
        if dtype.is_complex and not flat.is_complex():
            return torch.complex(flat.double(), flat.double().roll(1)).to(dtype)
        return flat.to(dtype)

    return convert
