"""What a trace costs, beside torch's DebugMode with hashes: python -m tests.benchmarks.tracing

Each figure is the least CPU time of several forward and backward passes, on one thread. The
tracer is new for each, so nothing is remembered from an earlier pass.
"""

import time
from contextlib import ExitStack

import torch
from torch import nn
from torch.utils._debug_mode import DebugMode

from samebits_daemon.runner.tracing.tracer import Tracer
from samebits_daemon.suites.workload import Sample

PASSES = 3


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


def least(run, *arguments, **options):
    times = []
    for _ in range(PASSES):
        began = time.process_time()
        run(*arguments, **options)
        times.append(time.process_time() - began)
    return f"{min(times) * 1000:.0f} ms"


def main():
    torch.set_num_threads(1)
    print("width, tokens | plain | samebits | DebugMode, outputs | DebugMode, inputs too")
    for width, tokens in ((32, 32), (256, 256)):
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        model, x = nn.TransformerEncoder(layer, 6), torch.randn(2, tokens // 2, width)
        figures = [least(step, model, x), least(traced, model, x)]
        figures += [least(debugged, model, x, inputs=inputs) for inputs in (False, True)]
        print(f"{width}, {tokens}", *figures, sep=" | ")


if __name__ == "__main__":
    main()
