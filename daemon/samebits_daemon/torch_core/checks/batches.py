"""A workload's arguments as a batch of sequences, from which rows and positions can be taken."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.containers import with_items

Arguments = dict[str, Any]  # by the names of their parameters

_MASKS = ("attention_mask", "lengths", "mask")
_POSITIONS = "position_ids"


class Batched:
    """`call` runs the workload `function`, whose signature gives the arguments their names."""

    def __init__(
        self,
        call: Callable[..., Any],
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        batch_dim: int | tuple[int | None, ...] | None = None,
    ) -> None:
        self._call, self._batch_dim = call, 0 if batch_dim is None else batch_dim
        self.parameters = parameter_names(function)
        names = [*self.parameters, *(f"input {n}" for n in range(len(self.parameters), len(args)))]
        self._positional = names[: len(args)]
        self.given: Arguments = dict(zip(names, args, strict=False)) | dict(kwargs)
        self._names = set(tensors_by_name(self.given))

    def __call__(self, arguments: Arguments) -> Any:
        copies = each_tensor(arguments, lambda _, x: x.clone())  # it may change them
        args = [copies.pop(name) for name in self._positional]
        return self._call(*args, **copies)

    def with_arguments(self, arguments: Arguments) -> "Batched":
        other = copy.copy(self)
        other.given = arguments
        return other

    def declared_dim(self, name: str) -> int | None:
        if name not in self._names:  # it was added here, as position ids are
            return 0
        if isinstance(self._batch_dim, tuple):
            dims = zip(self.given.items(), self._batch_dim, strict=False)
            return next((d for each, d in dims if name in tensors_by_name(dict([each]))), None)
        return 0 if name.endswith("padding_mask") else self._batch_dim  # as in torch's layers

    def first(self) -> tuple[Tensor, int]:
        """The first tensor that has rows, and their dimension."""
        for name, tensor in tensors_by_name(self.given).items():
            if (dim := self.declared_dim(name)) is not None and has_dim(tensor, dim):
                return tensor, dim % tensor.dim()
        raise ValueError(f"no input has rows along batch_dim={self._batch_dim}")

    @property
    def size(self) -> int:
        tensor, dim = self.first()
        return tensor.shape[dim]

    def row_dim(self, name: str, tensor: Tensor, size: int) -> int | None:
        """None unless the tensor has so many rows. Lengths have their rows in their only one."""
        dim = self.declared_dim(name)
        if dim is not None and tensor.dim() == 1 and not tensor.is_floating_point():
            dim = 0
        if dim is None or not has_dim(tensor, dim) or tensor.shape[dim] != size:
            return None
        return dim % tensor.dim()

    def rows(self, arguments: Arguments, rows: Sequence[int]) -> Arguments:
        size = self.size

        def taken(name: str, tensor: Tensor) -> Tensor:
            dim = self.row_dim(name, tensor, size)
            return tensor if dim is None else select(tensor, dim, rows)

        return each_tensor(arguments, taken)


class Sequences:
    """The positions of a batch's rows. `valid` lists those of each row that are not padding."""

    def __init__(self, batch: Batched, mask: str | None, dim: int | None, prefix: str = "") -> None:
        """In an encoder-decoder, the arguments whose names start with `prefix` are meant."""
        self.batch, self._prefix = batch, prefix
        named = tensors_by_name(batch.given)
        first, row_dim = batch.first()
        first = named.get(f"{prefix}input_ids", first)
        self._dim = int(row_dim == 0) if dim is None else dim
        if not has_dim(first, self._dim) or self._dim % first.dim() == row_dim:
            raise ValueError(
                f"dim={self._dim} is not a dimension of positions, in an input of shape "
                f"{list(first.shape)} whose rows are in dimension {row_dim}"
            )
        self.length = first.shape[self._dim]
        usual = [prefix + name for name in _MASKS]
        usual += [name for name in named if name.endswith("padding_mask") and not prefix]
        self.mask = mask or next((name for name in usual if name in named), "")
        if self.mask and self.mask not in named:
            raise ValueError(f"it has no tensor argument {mask!r}, only {', '.join(named)}")
        self.valid = [list(range(self.length))] * batch.size
        if self.mask:
            self.valid = self._unmasked(named[self.mask])
        self.given = batch.given | self._position_ids(first.device)

    def _unmasked(self, mask: Tensor) -> list[list[int]]:
        size = self.batch.size
        if mask.shape == (size,) and not mask.is_floating_point():
            mask = torch.arange(self.length, device=mask.device) < mask[:, None]
        elif mask.shape != (size, self.length):
            raise ValueError(
                f"{self.mask} has shape {list(mask.shape)}, and the inputs have {size} rows of "
                f"{self.length} positions. Name the mask and the dimension of positions, as in "
                'samebits.Padding("lengths", dim=-1)'
            )
        elif self.mask.endswith("padding_mask") or bool((mask < 0).any()):  # or one that is added
            mask = mask == 0
        return [row.nonzero().flatten().tolist() for row in mask.cpu()]

    def _position_ids(self, device: torch.device) -> Arguments:
        """Counts from each row's first token if any is padded on the left, as `generate` does."""
        name = self._prefix + _POSITIONS
        shifted = any(valid != list(range(len(valid))) for valid in self.valid)
        if not shifted or name not in self.batch.parameters or name in self.batch.given:
            return {}
        ids = torch.zeros(self.batch.size, self.length, dtype=torch.long, device="cpu")
        for row, valid in enumerate(self.valid):
            ids[row, valid] = torch.arange(len(valid), device="cpu")
        return {name: ids.to(device)}

    @property
    def is_padded(self) -> bool:
        return any(len(valid) < self.length for valid in self.valid)

    def positions(
        self, arguments: Arguments, positions: Sequence[int], seen: Sequence[int] | None = None
    ) -> Arguments:
        """Only these positions of every row. A mask also covers those `seen` in earlier calls."""
        seen = positions if seen is None else seen
        size = self.batch.size

        def taken(name: str, tensor: Tensor) -> Tensor:
            if name.startswith("decoder_") != bool(self._prefix):
                return tensor
            if name == self.mask:
                return select(tensor, 1, seen) if tensor.dim() > 1 else tensor
            if "mask" in name and tensor.shape[-2:] == (self.length, self.length):
                return select(select(tensor, -2, positions), -1, seen)
            dim = -1 if name.endswith(_POSITIONS) else self._dim
            if not has_dim(tensor, dim) or tensor.shape[dim] != self.length:
                return tensor
            has_rows = self.batch.row_dim(name, tensor, size) not in (None, dim % tensor.dim())
            is_sequence = has_rows or name.endswith(_POSITIONS)
            return select(tensor, dim, positions) if is_sequence else tensor

        return each_tensor(arguments, taken)

    def alone(self, row: int) -> Arguments:
        """One row, with no padding."""
        return self.batch.rows(self.positions(self.given, self.valid[row]), [row])


def parameter_names(function: Callable[..., Any]) -> list[str]:
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        found = inspect.signature(getattr(function, "forward", function)).parameters.values()
        return [p.name for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return []


def has_dim(tensor: Tensor, dim: int) -> bool:
    return -tensor.dim() <= dim < tensor.dim()


def select(tensor: Tensor, dim: int, indices: Sequence[int]) -> Tensor:
    index = torch.tensor(indices, dtype=torch.long, device="cpu")
    return tensor.index_select(dim, index.to(tensor.device))


def each_tensor(arguments: Arguments, change: Callable[[str, Tensor], Tensor]) -> Arguments:
    """A tensor in a dict, such as a tokenizer's output, goes by its own key."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return with_items(value, {key: changed(str(key), x) for key, x in value.items()})
        if isinstance(value, tuple | list):
            return with_items(value, [changed(name, item) for item in value])
        return change(name, value) if isinstance(value, Tensor) else value

    return {name: changed(name, value) for name, value in arguments.items()}


def tensors_by_name(arguments: Arguments) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    each_tensor(arguments, lambda name, tensor: found.setdefault(name, tensor))
    return found
