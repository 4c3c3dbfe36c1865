"""Runs a batch in two ways that should agree: in other batches, unpadded, or token by token.

Each class has a `form` and a `plain`. Both return outputs in the shapes that the given batch has,
with zeros at padded positions, so that what is known about those outputs holds for them too.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from samebits_daemon.torch_core.checks.batches import Arguments, Batched, Sequences
from samebits_daemon.torch_core.outputs import Tensors, named_tensors

_CACHES = ("cache", "past_key_values", "cache_params", "hx", "state")


class InBatches:
    """Each row in a batch of another size, against the row alone."""

    def __init__(self, batch: Batched) -> None:
        self.batch = batch

    def run(self, rows: Sequence[int]) -> Tensors:
        return dict(named_tensors(self.batch(self.batch.rows(self.batch.given, rows))))

    @cached_property
    def alone(self) -> list[Tensors]:
        return [self.run([row]) for row in range(self.batch.size)]

    @cached_property
    def dims(self) -> dict[str, int]:
        """The outputs that have rows, with their dimensions. A mean loss has none."""
        one, two, found = self.alone[0], self.run([0, 0]), {}
        for name, tensor in one.items():
            dims = differing_dims(tensor, two.get(name, tensor))
            if len(dims) == 1 and two[name].shape[dims[0]] == 2 * tensor.shape[dims[0]]:
                found[name] = dims[0]
        if not found:
            raise ValueError("no output has a row for each row of the inputs")
        return found

    def batches(self, size: int) -> list[list[int]]:
        """Enough batches of this size to hold every row. They are filled by starting over."""
        rows = self.batch.size
        return [[(start + n) % rows for n in range(size)] for start in range(0, rows, size)]

    def row_of(self, outputs: Tensors, place: int, size: int) -> Tensors:
        return {name: outputs[name].chunk(size, dim)[place] for name, dim in self.dims.items()}

    def farthest(self, size: int) -> dict[int, tuple[float, list[int], int, Tensors]]:
        """For each row, its copy that is farthest from the row alone: its batch, place and outputs.

        A kernel may treat only the last rows of a batch in another way.
        """
        found: dict[int, tuple[float, list[int], int, Tensors]] = {}
        for rows in self.batches(size):
            outputs = self.run(rows)
            for place, row in enumerate(rows):
                own = self.row_of(outputs, place, size)
                self._require_same_shapes(own, row)
                gap = max(largest_gap(own[name], self.alone[row][name]) for name in own)
                if row not in found or gap > found[row][0]:
                    found[row] = gap, rows, place, {name: x.clone() for name, x in own.items()}
        return found

    def _require_same_shapes(self, in_batch: Tensors, row: int) -> None:
        for name, tensor in in_batch.items():
            for alone in (self.alone[row][name], self.alone[0][name]):
                if tensor.shape != alone.shape:
                    raise ValueError(
                        f"{name} has shape {list(tensor.shape)} for a row in a batch, and "
                        f"{list(alone.shape)} for a row alone. Pad it to one length, as "
                        'total_length= does for a packed sequence, or use invariant="padding"'
                    )

    def form(self, size: int) -> Tensors:
        found = self.farthest(size)
        return self._joined([found[row][-1] for row in sorted(found)])

    def plain(self) -> Tensors:
        return self._joined([self.run([row]) for row in range(self.batch.size)])

    def _joined(self, rows: list[Tensors]) -> Tensors:
        return {name: torch.cat([r[name] for r in rows], dim) for name, dim in self.dims.items()}


class Unpadded:
    """Each sequence alone with no padding, against itself in the padded batch."""

    def __init__(self, batch: Batched, mask: str | None = None, dim: int | None = None) -> None:
        self.batch, self.sequences = batch, Sequences(batch, mask, dim)
        if not self.sequences.mask:
            raise ValueError(
                "no argument says which positions are padding. Name the mask or the lengths, as "
                'in samebits.Padding("lengths")'
            )
        self.rows = [row for row, valid in enumerate(self.sequences.valid) if valid]
        if all(len(self.sequences.valid[row]) == self.sequences.length for row in self.rows):
            raise ValueError(
                f"{self.sequences.mask} shows no padding, so there is nothing to compare: give "
                "sequences of different lengths, or pad them to a greater length"
            )

    def alone(self, row: int) -> Tensors:
        return without_cache(self.batch(self.sequences.alone(row)))

    def padded(self) -> Tensors:
        return without_cache(self.batch(self.sequences.given))

    def place(self, row: int, own: Tensor, whole: Tensor) -> tuple[Tensor, ...] | None:
        """Where a row's output lies in the batch's, as an index. None if it has no place."""
        valid, size, length = self.sequences.valid[row], self.batch.size, self.sequences.length
        dims = differing_dims(own, whole)
        indices = [torch.arange(each) for each in own.shape]
        for dim in sorted(dims, key=lambda dim: dim != self.batch.first()[1]):
            ours, theirs = own.shape[dim], whole.shape[dim]
            if size > 1 and (ours, theirs) == (1, size):
                indices[dim], size = torch.tensor([row]), 1
            elif (ours, theirs) == (len(valid), length):
                indices[dim] = torch.tensor(valid)
            elif ours > theirs or theirs > length:
                return None
            elif valid[0]:  # a strided layer has shortened it
                indices[dim] += theirs - ours
        if size > 1 or own.dim() != whole.dim() or not own.dim():
            return None
        return torch.meshgrid([each.to(whole.device) for each in indices], indexing="ij")

    @cached_property
    def layout(self) -> dict[str, tuple[Tensor, list[tuple[Tensor, ...]]]]:
        """For each output that has rows, zeros in its shape and the place of each row."""
        alone, found = [self.alone(row) for row in self.rows], {}
        for name, whole in self.padded().items():
            rows = zip(self.rows, alone, strict=True)
            places = [self.place(row, own[name], whole) for row, own in rows if name in own]
            if len(known := [place for place in places if place]) == len(self.rows):
                found[name] = torch.zeros_like(whole), known
        if not found:
            raise ValueError("no output has a row for each row of the inputs")
        return found

    def form(self) -> Tensors:
        found = {name: zeros.clone() for name, (zeros, _) in self.layout.items()}
        for number, row in enumerate(self.rows):
            own = self.alone(row)
            for name, (_, places) in self.layout.items():
                found[name][places[number]] = own[name]
        return found

    def plain(self) -> Tensors:
        found, padded = {n: zeros.clone() for n, (zeros, _) in self.layout.items()}, self.padded()
        for name, (_, places) in self.layout.items():
            for place in places:
                found[name][place] = padded[name][place]
        return found


class TokenByToken:
    """The sequences token by token with a cache, against one pass."""

    def __init__(
        self, batch: Batched, argument: str | None = None, prefill: int = 1, dim: int | None = None
    ) -> None:
        prefix = "decoder_" if "decoder_input_ids" in batch.given else ""
        self.batch, self.sequences = batch, Sequences(batch, None, dim, prefix)
        self.argument = argument or next((n for n in _CACHES if n in batch.parameters), "")
        if not self.argument:
            raise ValueError(
                f"it takes no cache by the name of {', '.join(_CACHES)}. Name the argument, as in "
                'samebits.Cache("memory")'
            )
        length = self.sequences.length
        if prefill >= length:
            raise ValueError(f"a prefill of {prefill} leaves none of its {length} tokens to decode")
        self.steps = [range(prefill), *(range(at, at + 1) for at in range(prefill, length))]
        self._asking: Arguments = {"use_cache": True} if "use_cache" in batch.parameters else {}

    def in_one_pass(self) -> Tensors:
        return self._apart(self.batch(self.sequences.given | self._asking))[0]

    def in_steps(self, count: int | None = None) -> list[Tensors]:
        return self._in_steps(count, self._mask_grows)

    @cached_property
    def _mask_grows(self) -> bool:
        """A state-space model takes a mask of the new tokens only, and would broadcast a longer."""
        if not self.sequences.mask:
            return True
        second = self._in_steps(2, True)[-1]
        return {x.shape[1] for x in second.values() if x.dim() > 2} != {self.steps[1].stop}

    def _in_steps(self, count: int | None, mask_grows: bool) -> list[Tensors]:
        found: list[Tensors] = []
        cache: Arguments = {}
        for step in self.steps[:count]:
            seen = range(step.stop) if mask_grows else step
            given = self.sequences.positions(self.sequences.given, step, seen)
            outputs, cache[self.argument] = self._apart(self.batch(given | self._asking | cache))
            found.append(outputs)
        return found

    def _apart(self, returned: Any) -> tuple[Tensors, Any]:
        """The outputs, and the cache."""
        if isinstance(returned, Mapping):
            names = (self.argument, *_CACHES)
            cache = next((returned[n] for n in names if n in list(returned)), None)
        elif isinstance(returned, tuple | list) and returned[1:]:
            cache = returned[-1]
        else:
            cache = getattr(returned, self.argument, None)
        if cache is None:
            raise ValueError(
                f"it returned no cache, under the name {self.argument} or last in a tuple"
            )
        return without_cache(returned, cache), cache

    @cached_property
    def dims(self) -> dict[str, int | None]:
        """The outputs to compare, with their dimensions of positions.

        If none has positions, the outputs are those of the last token.
        """
        whole, last = self.in_one_pass(), self.in_steps(2)[-1]
        differing = {name: differing_dims(x, whole[name]) for name, x in last.items() if x.dim()}
        found: dict[str, int | None] = {
            name: dims[0]
            for name, dims in differing.items()
            if len(dims) == 1
            and (last[name].shape[dims[0]], whole[name].shape[dims[0]])
            == (1, self.sequences.length)
        }
        if not (found := found or {name: None for name, dims in differing.items() if not dims}):
            raise ValueError("no output has a value for each position, or for the last")
        return found

    def joined(self, steps: list[Tensors]) -> Tensors:
        return {
            name: steps[-1][name] if dim is None else torch.cat([s[name] for s in steps], dim)
            for name, dim in self.dims.items()
        }

    def form(self) -> Tensors:
        return self._unpadded(self.joined(self.in_steps()))

    def plain(self) -> Tensors:
        return self._unpadded(self.in_one_pass())

    def _unpadded(self, outputs: Tensors) -> Tensors:
        """With zeros at the padded positions."""
        found, sequences = {}, self.sequences
        for name, dim in self.dims.items():
            found[name] = output = outputs[name].clone()
            others = [d for d, n in enumerate(output.shape) if n == self.batch.size and d != dim]
            for row, valid in enumerate(sequences.valid if others else ()):
                own = output.narrow(others[0], row, 1)
                padding = sorted({*range(sequences.length)} - {*valid})
                if dim is not None:
                    index = torch.tensor(padding, dtype=torch.long, device="cpu")
                    own.index_fill_(dim, index.to(own.device), 0)
                elif sequences.length - 1 in padding:
                    own.zero_()
        return found


def without_cache(returned: Any, cache: Any = None) -> Tensors:
    """A cache may keep padding, or only a window. The other outputs show what matters in it."""
    if cache is None and isinstance(returned, Mapping):
        cache = [value for name, value in returned.items() if name in _CACHES[:3]]
    elif cache is None and isinstance(returned, tuple):
        cache = [value for value in returned if hasattr(value, "get_seq_length")]
    held = {id(tensor) for _, tensor in named_tensors(cache, "cache")}
    found = dict(named_tensors(returned))
    return {name: tensor for name, tensor in found.items() if id(tensor) not in held} or found


def differing_dims(one: Tensor, other: Tensor) -> list[int]:
    sizes = zip(one.shape, other.shape, strict=False)
    return [dim for dim, (ours, theirs) in enumerate(sizes) if ours != theirs]


def largest_gap(one: Tensor, other: Tensor) -> float:
    same = (one == other) | (one.isnan() & other.isnan())
    if same.all():
        return 0.0
    wide = torch.promote_types(one.dtype, torch.float32)
    return float((one.to(wide) - other.to(wide))[~same].abs().nan_to_num(torch.inf).max())
