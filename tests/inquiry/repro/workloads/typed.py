"""Inputs that fail their workload unless they keep their type."""

import collections
import enum
import typing

import torch
from torch.nn.utils.rnn import pack_sequence

import samebits


class Batch(typing.NamedTuple):
    x: torch.Tensor
    scale: float

    def scaled(self):
        return self.x * self.scale


class Mode(enum.IntEnum):
    DOUBLE = 2


class Features(collections.UserDict):
    def first(self):
        return next(iter(self.values()))


def rows():
    return torch.randn(4, 3, requires_grad=True)


def containers():
    point = collections.namedtuple("Point", "x y")(rows(), 2)
    weights = collections.defaultdict(lambda: torch.full((3,), 0.5), known=torch.randn(3))
    counts, ordered = collections.Counter("aab"), collections.OrderedDict(a=1, b=2)
    names = collections.defaultdict(lambda: len(names), known=3)
    return (
        Batch(rows(), 2.0),
        point,
        weights,
        counts,
        ordered,
        names,
        Mode.DOUBLE,
        Features(a=rows()),
    )


@samebits.workload(inputs=containers, invariant="batch", skip=["gradgradcheck"])
def typed(batch, point, weights, counts, ordered, names, mode, features):
    assert isinstance(batch, Batch)
    assert mode is Mode.DOUBLE
    factor = counts.most_common(1)[0][1] + ordered.popitem(last=False)[1] + names["known"]
    return batch.scaled() * weights["missing"] + point.x * point.y * factor + features.first()


lstm = torch.nn.LSTM(3, 3)


@samebits.workload(inputs=lambda: pack_sequence([rows()[:2], rows()], enforce_sorted=False))
def packed(sequences):
    return lstm(sequences)[0].data
