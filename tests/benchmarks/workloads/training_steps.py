"""Prints the median seconds of a transformer's training step: WIDTH LAYERS BATCH TOKENS [debug]."""

import statistics
import sys
import time
from contextlib import ExitStack

import torch
from torch import nn

width, layers, batch, tokens = map(int, sys.argv[1:5])
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(
    width, width // 64, 4 * width, activation="gelu", batch_first=True, dropout=0.0
)
model = nn.TransformerEncoder(layer, layers)
optimizer = torch.optim.AdamW(model.parameters())
x = torch.randn(batch, tokens, width)

times = []
for _ in range(9):
    began = time.perf_counter()
    with ExitStack() as stack:
        if "debug" in sys.argv:
            from torch.utils._debug_mode import DebugMode

            stack.enter_context(DebugMode())
            stack.enter_context(DebugMode.log_tensor_hashes(hash_inputs=True))
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    times.append(time.perf_counter() - began)
print(statistics.median(times[2:]))
