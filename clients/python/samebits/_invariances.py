"""What `invariant=` takes: the changes to a call that must not change its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from samebits.errors import InvalidRequestError

_MOST_SIZES = 256


@dataclass(frozen=True)
class Batch:
    """A row gives the same result alone and in a batch.

    Args:
        sizes: The batch sizes, such as `range(2, 33)`. The given rows are repeated to fill them.
            By default they are 2, 3, 8, 16 and the size of the given batch.
    """

    name: ClassVar[str] = "batch"
    sizes: Iterable[int] | int | None = None

    def __post_init__(self) -> None:
        if self.sizes is None:
            return
        sizes = tuple(self.sizes) if isinstance(self.sizes, Iterable) else (self.sizes,)
        whole = all(type(size) is int and size > 0 for size in sizes)
        if not whole or max(sizes, default=0) < 2:
            raise InvalidRequestError(
                f"Batch takes positive whole numbers, with one above 1, not {self.sizes!r}"
            )
        if len(sizes := tuple(sorted({*sizes} - {1}))) > _MOST_SIZES:
            raise InvalidRequestError(f"Batch takes at most {_MOST_SIZES} sizes, not {len(sizes)}")
        object.__setattr__(self, "sizes", sizes)


@dataclass(frozen=True)
class Padding:
    """A sequence gives the same result in the padded batch, and alone with no padding.

    Args:
        mask: The name of the argument that says what is padding. It is a mask of batch by
            position, or each row's length. By default it is `attention_mask`, `lengths`, `mask`,
            or a name that ends in `padding_mask`, in which case true means padding.
        dim: The inputs' dimension of positions. By default it is 1, or 0 if `batch_dim` is 1.
    """

    name: ClassVar[str] = "padding"
    mask: str | None = None
    dim: int | None = None

    def __post_init__(self) -> None:
        _require_types(self, mask=str, dim=int)


@dataclass(frozen=True)
class Cache:
    """A sequence gives the same result in one pass, and token by token with a cache.

    Args:
        argument: The name of the argument that takes the cache. By default it is `cache`,
            `past_key_values`, `cache_params`, `hx` or `state`. The workload returns the new cache
            under the same name, or as the last item of a tuple.
        prefill: How many tokens the first call takes.
        dim: As in `Padding`.
    """

    name: ClassVar[str] = "cache"
    argument: str | None = None
    prefill: int = 1
    dim: int | None = None

    def __post_init__(self) -> None:
        _require_types(self, argument=str, dim=int)
        if type(self.prefill) is not int or self.prefill < 1:
            raise InvalidRequestError(f"Cache's prefill must be 1 or more, not {self.prefill!r}")


@dataclass(frozen=True)
class Training:
    """A model gives the same result in training mode, with dropout off, and in inference mode."""

    name: ClassVar[str] = "training"


Invariance = Batch | Padding | Cache | Training
Invariances = Iterable[Invariance | str] | Invariance | str

_BY_NAME = {kind.name: kind for kind in (Batch, Padding, Cache, Training)}


def parse_invariances(given: Invariances) -> tuple[Invariance, ...]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    found: dict[str, Invariance] = {}
    for each in given if many else (given,):  # type: ignore[union-attr]
        one = _BY_NAME[each]() if isinstance(each, str) and each in _BY_NAME else each
        if not isinstance(one, Invariance):
            names = ", ".join(map(repr, _BY_NAME))
            raise InvalidRequestError(
                f"invariant= takes {names}, or a value such as samebits.Batch(sizes), not {each!r}"
            )
        if found.setdefault(one.name, one) != one:
            raise InvalidRequestError(f"invariant= has {one.name} twice, with different options")
    return tuple(found.values())


def _require_types(declared: object, **types: type) -> None:
    for option, kind in types.items():
        if (value := getattr(declared, option)) is not None and type(value) is not kind:
            what = "an argument's name" if kind is str else "a whole number"
            raise InvalidRequestError(
                f"{type(declared).__name__}'s {option} takes {what}, not {value!r}"
            )
