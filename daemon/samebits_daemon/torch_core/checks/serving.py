"""Runs a model as it is served."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch


@contextmanager
def as_served() -> Iterator[None]:
    """Under `no_grad`, where torch's layers take their fused kernels.

    An encoder would also drop its padded positions, on purpose, and so give other values there.
    """
    keeps_padding = mock.patch.object(
        torch.nn.TransformerEncoder, "use_nested_tensor", property(lambda _: False), create=True
    )
    with torch.no_grad(), keeps_padding:
        yield
