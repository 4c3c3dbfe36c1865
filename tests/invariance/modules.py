"""Plain torch modules and functions, right and wrong, with their invariances declared."""

import torch
from torch import nn
from torch.nn import functional as F

import samebits
from samebits import Batch, Cache, Padding


def declare(name, function, inputs, invariant, **options):
    if isinstance(function, nn.Module):
        function.requires_grad_(False)
    samebits.workload(inputs=inputs, name=name, invariant=invariant, **options)(function)


def frames():
    return torch.randn(2, 4, 12), torch.tensor([5, 12])


def padding_leak(x, lengths):
    valid = (torch.arange(x.shape[-1]) < lengths[:, None])[:, None]
    return F.group_norm(x * valid, 1) * valid


def masked_mean(x, lengths):
    valid = (torch.arange(x.shape[-1]) < lengths[:, None])[:, None]
    return (x * valid).sum(-1) / lengths[:, None]


declare("padding_leak", padding_leak, frames, Padding(dim=-1))
declare("masked_mean", masked_mean, frames, [Padding("lengths", dim=-1), "batch"])


def embedded():
    padding = torch.arange(6) >= torch.tensor([[6], [2], [4]])
    return {"src": torch.randn(6, 3, 16), "src_key_padding_mask": padding}


# It is in training mode, with dropout, and has its rows in dimension 1.
encoder = nn.TransformerEncoderLayer(16, 2, 32)
declare("encoder", encoder, embedded, ["batch", "padding", "training"], batch_dim=1)
declare("lstm", nn.LSTM(8, 8, batch_first=True), lambda: torch.randn(2, 5, 8), Cache(prefill=2))


class Fourth(nn.Module):
    """It is wrong in the last row of a batch of four or more."""

    def forward(self, x):
        return torch.cat([x[:-1], x[-1:] * 1.01]) if len(x) > 3 else x


class Scaled(nn.Module):
    def forward(self, x):
        return x * 1.01 if self.training else x


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


def around(layer):
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), layer, nn.Linear(8, 8)).eval()


def rows():
    return torch.randn(2, 8)


declare("fourth_row", around(Fourth()), rows, Batch(range(1, 7)))
declare("scaled_in_training", around(Scaled()), rows, "training")
declare("batch_norm", around(nn.BatchNorm1d(8)), rows, ["batch", "training"])


class Decoder(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal, self.qkv, self.out = causal, nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, memory=None):
        q, k, v = self.qkv(x).chunk(3, -1)
        if memory is not None:
            k, v = (torch.cat(both, 1) for both in zip(memory, (k, v), strict=True))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal and memory is None)
        return self.out(y), (k, v)


declare("decoder", Decoder(True), lambda: torch.randn(2, 5, 8), Cache("memory"))
declare("sees_ahead", Decoder(False), lambda: torch.randn(2, 5, 8), Cache("memory"))

declare("no_rows", lambda x: x.sum(), rows, "batch")
declare("no_mask", lambda x: x, rows, "padding")
declare("no_padding", masked_mean, lambda: (frames()[0], torch.tensor([12, 12])), Padding(dim=2))
declare("other_dim", lambda x, mask: x, lambda: (frames()[0], torch.ones(2, 12)), "padding")
declare("no_cache", lambda x: x, rows, "cache")
declare("noisy", around(Noisy()), rows, "training")
