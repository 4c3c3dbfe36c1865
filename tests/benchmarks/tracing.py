"""What a trace costs, beside torch's DebugMode with hashes: python -m tests.benchmarks.tracing

Each figure is that of a forward and a backward pass on one thread. The tracer is new for each, so
nothing is remembered from an earlier pass.
"""

from contextlib import ExitStack
from functools import partial

import torch
from torch import nn
from torch.utils._debug_mode import DebugMode

from samebits_daemon.runner.tracing.tracer import Tracer
from samebits_daemon.suites.workload import Sample
from tests.benchmarks.timing import medians


def step(model, x):
    return torch.autograd.grad(model(x).square().mean(), list(model.parameters()))


def traced(model, x):
    tracer = Tracer(x.device)
    with tracer:
        gradients = tracer.follows(lambda _: step(model, x))(Sample(()))
    return tracer.take(gradients)


def debugged(model, x, *, inputs):
    with ExitStack() as stack:
        stack.enter_context(DebugMode())
        stack.enter_context(DebugMode.log_tensor_hashes(hash_inputs=inputs))
        step(model, x)


def main():
    torch.set_num_threads(1)
    for width, tokens in ((32, 32), (256, 256)):
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        model, x = nn.TransformerEncoder(layer, 6), torch.randn(2, tokens // 2, width)
        passes = {
            "plain": partial(step, model, x),
            "samebits": partial(traced, model, x),
            "DebugMode, outputs": partial(debugged, model, x, inputs=False),
            "DebugMode, inputs too": partial(debugged, model, x, inputs=True),
        }
        times = (f"{name} {1000 * t:.0f} ms" for name, t in medians(passes, rounds=7).items())
        print(f"width {width}, {tokens} tokens:", "; ".join(times))


if __name__ == "__main__":
    main()
