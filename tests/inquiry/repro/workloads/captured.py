import os

import torch
from torch.utils.checkpoint import checkpoint

import samebits

torch.manual_seed(os.getpid())
model, offset = torch.nn.Linear(4, 4), torch.randn(4)


def declare(name, function, **options):
    samebits.workload(inputs=lambda: torch.ones(3, 4), name=name, **options)(function)


declare("plain", lambda x: model(x + offset).sin())
declare("checkpointed", lambda x: checkpoint(lambda y: model(y).sin(), x, use_reentrant=False))
declare("reentrant", lambda x: checkpoint(model, model(x), use_reentrant=True))
declare("two_forms", model, same_as=lambda x: model(x) + offset)
