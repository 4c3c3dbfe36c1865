"""Runs one backward pass of any graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from samebits_daemon.model.outputs import gradient_name
from samebits_daemon.torch_core.outputs import Tensors, dense

REENTRANT_CHECKPOINT = "CheckpointFunctionBackward"

Key = TypeVar("Key", str, int)


def gradients(
    outputs: Mapping[Key, Tensor],
    leaves: Mapping[Key, Tensor],
    upstream: Mapping[Key, Tensor],
    **options: bool,
) -> dict[Key, Tensor]:
    """One backward pass. An input that the outputs do not depend on gets zeros."""
    ends = [dense(outputs[name]) for name in upstream]
    found = autograd_grad(ends, list(leaves.values()), list(upstream.values()), **options)
    pairs = zip(leaves, found, strict=True)
    return {name: torch.zeros_like(leaves[name]) if x is None else x for name, x in pairs}


def as_gradients(found: Tensors) -> Tensors:
    return {gradient_name(name): gradient for name, gradient in found.items()}


def autograd_grad(
    outputs: Sequence[Tensor],
    leaves: Sequence[Tensor],
    upstream: Sequence[Tensor],
    retain_graph: bool = False,
    create_graph: bool = False,
) -> Sequence[Tensor | None]:
    """`torch.autograd.grad` with `allow_unused`, which also works through a reentrant checkpoint.

    torch's own function refuses such a graph, or misses the weights inside the checkpoint.
    """
    retain_graph = retain_graph or create_graph
    if not has_node(REENTRANT_CHECKPOINT, outputs):
        return torch.autograd.grad(
            outputs, leaves, upstream, retain_graph, create_graph, allow_unused=True
        )
    if create_graph:
        raise RuntimeError("derivative for reentrant_checkpoint_backward is not implemented")
    for leaf in leaves:
        leaf.grad = None
    torch.autograd.backward(outputs, upstream, retain_graph)
    return [leaf.grad for leaf in leaves]


def differentiable_once(found: Iterable[Tensor]) -> bool:
    """Whether these gradients passed through a `once_differentiable` backward.

    Autograd cuts the graph there, and a second pass would give zeros with no error.
    """
    return has_node("torch::autograd::Error", found)


def has_node(name: str, tensors: Iterable[Tensor]) -> bool:
    """Whether the graph behind these tensors has a node of this name."""
    waiting = [tensor.grad_fn for tensor in tensors]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if node.name() == name:
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False
