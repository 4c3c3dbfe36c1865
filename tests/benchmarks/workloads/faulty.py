"""One bit flipped, of any element and at any place. The name of a workload says when and where."""

import os
import random
from itertools import count
from pathlib import Path

import torch
from ops import OPS, pair

import samebits

NODE = os.environ["NODE_NAME"]
with (Path(os.environ["FAULTS"]) / NODE).open("a") as started:
    PROCESS = started.tell()
    started.write(".")

# Node a is the reference device, and freezes the cases.
FAULTS = {
    "always@a": (300, lambda call, draw: True),
    "in_the_sweep@c": (20, lambda call, draw: PROCESS < 2),
    "once@c": (10, lambda call, draw: (PROCESS, call) == (1, 1)),
    "30%_of_runs@c": (10, lambda call, draw: draw < 0.3),
    "10%_of_runs@c": (15, lambda call, draw: draw < 0.1),
    "1%_of_runs@c": (60, lambda call, draw: draw < 0.01),
}


def faulty(seed, node, strikes):
    calls, draws = count(), random.Random(f"{seed} {PROCESS}")
    fixed = random.Random(seed)
    element, bit = fixed.randrange(1 << 20), fixed.randrange(32)

    def workload(x, y):
        out = OPS[seed % len(OPS)](x, y).contiguous()
        if node == NODE and out.dtype == torch.float32 and strikes(next(calls), draws.random()):
            bits = out.view(-1).view(torch.int32)
            bits[element % len(bits)] ^= -(1 << 31) if bit == 31 else 1 << bit
        return out

    return workload


seeds = count()
for name, (cases, strikes) in FAULTS.items():
    for _ in range(cases):
        seed = next(seeds)
        declare = samebits.workload(inputs=pair(seed), name=f"{name} {seed}")
        declare(faulty(seed, name[-1], strikes))
