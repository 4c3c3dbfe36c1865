"""Makes whatever a call changes part of its result: inputs, weights, `.grad`, optimiser state."""

from collections.abc import Callable, Collection, Mapping

import torch
from torch import Tensor

from samebits_daemon.model.outputs import state_name, update_name
from samebits_daemon.torch_core.outputs import Tensors


def attach_gradients(tensors: Tensors) -> None:
    """Makes the tensor named `w.grad` the `.grad` of the one named `w`."""
    for name, gradient in tensors.items():
        owner = tensors.get(name.removesuffix(".grad")) if name.endswith(".grad") else None
        if owner is not None and owner.is_leaf and _form(owner) == _form(gradient):
            owner.grad = gradient


def with_changes(
    call: Callable[[], Tensors],
    given: Tensors,
    held: Callable[[], Tensors],
    written: Collection[str],
    updates: Mapping[str, str],
    uncopied: Mapping[str, Callable[[], Tensor]] | None = None,
) -> Tensors:
    """What the call returns, and each tensor that it changes or that `written` names.

    `held` gives the tensors that the function holds, which it may have replaced or added to.
    A small step is lost beside the weight that it changes, so each step is a result by itself too.
    `updates` has the outputs that are such a step from a given tensor, with that tensor's name.
    `uncopied` has functions that give a tensor's earlier values, for those too large to copy.
    """
    uncopied = uncopied or {}
    before = {name: _copy(tensor) for name, tensor in given.items() if name not in uncopied}
    outputs = call()
    before |= {name: values() for name, values in uncopied.items()}
    found = {}
    for name, tensor in state_of(outputs, given | held()).items():
        replaced = tensor is not given.get(name)  # it may be derived, as under `weight_norm`
        if replaced or name in written or not same_bits(before[name], tensor):
            found[state_name(name)] = tensor.detach()
            found |= {} if replaced else _update(name, before[name], tensor)
    for output, name in updates.items():
        found |= _update(output, before.get(name), outputs.get(output))
    return outputs | found


def state_of(outputs: Tensors, tensors: Tensors) -> Tensors:
    """The tensors and their gradients, but for those that are among the outputs already."""
    leaves = {name: tensor for name, tensor in tensors.items() if tensor.is_leaf}
    state = tensors | {f"{name}.grad": x.grad for name, x in leaves.items() if x.grad is not None}
    returned = set(map(_place, outputs.values()))
    return {name: tensor for name, tensor in state.items() if _place(tensor) not in returned}


def same_bits(one: Tensor | None, other: Tensor) -> bool:
    if one is None or _form(one) != _form(other):
        return False
    if one.layout is not torch.strided:
        return same_bits(one.to_dense(), other.to_dense()) if one is not other else True
    if not one.numel() or (_place(one) == _place(other) and _flags(one) == _flags(other)):
        return True
    ours, theirs = _bytes(one), _bytes(other)
    if not (len(ours) % 8 or ours.storage_offset() % 8 or theirs.storage_offset() % 8):
        ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)  # eight times as fast
    return torch.equal(ours, theirs)


def _flags(tensor: Tensor) -> object:
    """A tensor subclass may have no memory of its own, and so no address to tell it by."""
    return (tensor.is_conj(), tensor.is_neg()) if type(tensor) is Tensor else id(tensor)


def _copy(tensor: Tensor) -> Tensor:
    """An expanded or a sparse tensor may be huge when written out, and is seldom changed."""
    dense = tensor.layout is torch.strided
    if dense and tensor.numel() * tensor.element_size() <= tensor.untyped_storage().nbytes():
        return tensor.detach().clone()
    return tensor


def _update(name: str, before: Tensor | None, after: Tensor | None) -> Tensors:
    if before is None or after is None or _form(before) != _form(after):
        return {}
    if (
        not before.is_floating_point()
        or before.element_size() < 2
        or before.layout != torch.strided
    ):
        return {}
    wide = torch.promote_types(before.dtype, torch.float32)  # or a small step would underflow
    return {update_name(name): after.detach().to(wide) - before.to(wide)}


def _form(tensor: Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device, tensor.layout


def _place(tensor: Tensor) -> object:
    """Equal for two tensors that show the same memory in the same way."""
    if tensor.layout is not torch.strided or not torch._C._has_storage(tensor):
        return id(tensor)
    return torch._C.TensorBase.data_ptr(tensor), tensor.stride(), _form(tensor)


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)
