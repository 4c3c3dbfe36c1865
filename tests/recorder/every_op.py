"""Prints a digest of each OpInfo entry's results and gradients. Its arguments choose entries."""

import hashlib
import sys
import warnings
from contextlib import suppress

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

LEFT_OUT = ("empty", "linalg.lstsq", "resize", "jiterator")  # uninitialised memory, or CUDA only
MOST_SAMPLES = 12


def tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def results(op, sample):
    torch.manual_seed(0)
    outputs = tensors(op(sample.input, *sample.args, **sample.kwargs))
    leaves = [
        each for each in tensors(sample.input, sample.args, sample.kwargs) if each.requires_grad
    ]
    if ends := [each for each in outputs if each.requires_grad]:
        upstream = [torch.randn(each.shape).to(each.dtype) for each in ends]
        outputs += tensors(torch.autograd.grad(ends, leaves, upstream, allow_unused=True))
    return [
        each.detach().to_dense().resolve_conj().resolve_neg().flatten().tolist() for each in outputs
    ]


warnings.simplefilter("ignore")
torch.set_num_threads(1)
for op in op_db:
    if any(part in op.name for part in LEFT_OUT) or op.name not in (sys.argv[1:] or [op.name]):
        continue
    found = []
    for dtype in sorted({torch.float32, torch.bfloat16} & set(op.dtypes), key=str):
        for requires_grad in (False, op.supports_autograd):
            torch.manual_seed(0)
            samples = list(op.sample_inputs("cpu", dtype, requires_grad=requires_grad))
            for sample in samples[:: max(1, len(samples) // MOST_SAMPLES)]:
                with suppress(RuntimeError):
                    found.append(results(op, sample))
    print(op.full_name, len(found), hashlib.sha256(repr(found).encode()).hexdigest())
