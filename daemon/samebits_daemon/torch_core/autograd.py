"""One backward pass, of any graph. Reproducers carry this code, so it uses nothing but torch."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

REENTRANT_CHECKPOINT = "CheckpointFunctionBackward"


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


def gradients_of(
    outputs: Sequence[Tensor],
    leaves: Sequence[Tensor],
    upstream: Sequence[Tensor],
    retain_graph: bool = False,
    create_graph: bool = False,
    materialize_grads: bool = False,
) -> Sequence[Tensor | None]:
    """Like `torch.autograd.grad`, which refuses reentrant checkpoints or misses their weights."""
    retain_graph = retain_graph or create_graph
    if not has_node(REENTRANT_CHECKPOINT, outputs):
        return torch.autograd.grad(
            outputs,
            leaves,
            upstream,
            retain_graph,
            create_graph,
            allow_unused=True,
            materialize_grads=materialize_grads,
        )
    if create_graph:
        raise RuntimeError("derivative for reentrant_checkpoint_backward is not implemented")
    for leaf in leaves:
        leaf.grad = torch.zeros_like(leaf) if materialize_grads else None
    torch.autograd.backward(outputs, upstream, retain_graph)
    return [leaf.grad for leaf in leaves]
