"""On one machine, only float64 can show that a captured op is wrong."""

import pytest
import torch
from torch.nn import functional as F

from tests.capturing import capturing
from tests.recordings.shell import answer, write

# A capture holds no code, so the faults are put into the node's torch. Each is in the ops with one
# width, and another width is its healthy twin.
FAULTS = """
    import sys
    from samebits_daemon.recorder.imports import ImportWatcher

    def drop_the_tail(out):
        out[out < out.max() / 100] = 0

    FAULTS = {
        "exp": drop_the_tail,
        "embedding_dense_backward": lambda out: out.mul_(1.01),
        "native_layer_norm_backward": lambda out: out[3].neg_(),
        "convolution_backward": lambda out: out[:, 1].zero_(),
    }

    def plant(torch):
        global library
        library = torch.library.Library("aten", "IMPL")
        for name, fault in FAULTS.items():
            kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

            def op(keys, *args, kernel=kernel, fault=fault):
                result = kernel.call_boxed(keys, *args)
                out = result[0] if isinstance(result, tuple) else result
                if out.dtype is not torch.float64 and out.shape[-1] == 33:
                    fault(out)
                return result

            library.impl(name, op, "CPU", with_keyset=True)

    sys.meta_path.insert(0, watcher := ImportWatcher())
    watcher.after("torch", plant)
"""


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")

    def narrow(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, requires_grad=True)

    outputs = []
    for width in (32, 33):
        table = torch.randn(50, width, requires_grad=True)
        outputs += [
            F.embedding(torch.randint(50, (4096,)), table),
            F.layer_norm(narrow(4096, width), [width], narrow(width), narrow(width)),
            F.conv2d(narrow(16, 4, 16, width), narrow(4, 4, 3, 3), narrow(4)),
        ]
    labels = torch.randint(100, (64,))
    confident = (torch.randn(64, 100) + 14 * F.one_hot(labels, 100)).requires_grad_()
    outputs += [F.cross_entropy(confident, labels)]
    upstream = [torch.rand_like(each) for each in outputs]
    large = torch.randn(2**17, 33, dtype=torch.bfloat16)
    with capturing(folder / "step"):
        large.exp()
        for output, gradient in zip(outputs, upstream, strict=True):
            output.backward(gradient)

    (folder / "faults").mkdir()
    write(folder / "faults", "sitecustomize.py", FAULTS)
    variables = {"SAMEBITS_HOME": str(folder / "home"), "PYTHONPATH": str(folder / "faults")}
    options = ("--processes", "1", "--repeats", "2")
    report = answer(folder, "run", "step", *options, status=1, **variables)
    assert report["gaps"] == []
    return {x["workload"]: x["message"] for x in report["findings"] if x["severity"] != "info"}


def test_each_fault_is_found_and_no_healthy_twin(findings):
    assert {name.partition(":")[0] for name in findings} == {
        "exp",
        "embedding_dense_backward#2",
        "native_layer_norm_backward#2",
        "convolution_backward#2",
    }


def test_a_large_result_is_judged_element_by_element(findings):
    assert "of the 4,325,376 elements of output" in findings["exp"]
