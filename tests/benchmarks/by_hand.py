"""What a user would write in place of a sweep: python -m tests.benchmarks.by_hand opinfo|stress"""

import sys
import warnings
from contextlib import suppress

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

REPEATS = 3


def opinfo(how="plain"):
    """Make each float32 sample, run it three times and once in float64, and compare.

    Unless told not to, OpInfo seeds every generator before each sample, which is slow.
    """
    from torch.testing._internal.common_methods_invocations import op_db

    def wide(value):
        return value.double() if torch.is_tensor(value) and value.is_floating_point() else value

    def run(op, sample):
        return op(sample.input, *sample.args, **sample.kwargs)

    samples = 0
    for op in op_db:
        if torch.float32 not in op.supported_dtypes("cpu"):
            continue
        for sample in op.sample_inputs("cpu", torch.float32, set_seed=how == "seeded"):
            try:
                first, *others = (run(op, sample) for _ in range(REPEATS))
            except AssertionError:  # an op for CUDA alone
                break
            samples += 1
            for other in others:
                with suppress(Exception):
                    torch.testing.assert_close(other, first, rtol=0, atol=0, equal_nan=True)
            with suppress(Exception):
                reference = run(op, sample.transform(wide))
                torch.testing.assert_close(first, reference, check_dtype=False, equal_nan=True)
    print(samples)


def stress(inputs, config):
    """One process's calls, forward and backward, on inputs that `save_stress` made.

    Nothing is copied, compared or recorded.
    """
    from samebits_daemon.suites.stress import workloads
    from samebits_daemon.suites.workload import Sample

    torch.set_deterministic_debug_mode("error" if config == "deterministic" else "default")
    calls = {each.info.name: each.function(None, None) for each in workloads()}
    for name, *parts in torch.load(inputs, mmap=True):
        leaves = [t for t in tree_leaves(parts) if torch.is_tensor(t) and t.requires_grad]
        with suppress(RuntimeError):  # it has no deterministic form, or none in this dtype
            for _ in range(REPEATS):
                calls[name](Sample(*parts))
            for _ in range(REPEATS if leaves else 0):
                outputs = [t for t in tree_leaves(calls[name](Sample(*parts))) if t.requires_grad]
                upstream = [torch.ones_like(each) for each in outputs]
                torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)


def save_stress(inputs):
    from samebits_daemon.suites.stress import workloads

    def converted(tensor):
        new = tensor.detach().to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor
        return new.requires_grad_(tensor.requires_grad)

    cases = []
    for workload in workloads():
        for dtype in workload.info.dtypes:
            (sample,) = workload.samples(dtype)
            parts = (sample.args, sample.kwargs, sample.state)
            cases.append((workload.info.name, *tree_map_only(torch.Tensor, converted, parts)))
    torch.save(cases, inputs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    {"opinfo": opinfo, "stress": stress, "save_stress": save_stress}[sys.argv[1]](*sys.argv[2:])
