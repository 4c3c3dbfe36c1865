"""The verdict on a difference between two results, and the words for it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Difference, LocalError, LocalTest
from samebits_daemon.model.findings import NO_VERDICT
from samebits_daemon.model.outputs import is_update


class Doubt(StrEnum):
    """Why a difference can be called neither rounding nor a fault."""

    TOO_SENSITIVE = "rounding can move this result by as much as its own size"
    FLIPPED = "rounding can flip a discrete choice in it, such as a relu, a max or a cast"
    ZERO = "its true value is zero throughout, and rounding can give this much"
    UNMEASURED = "how far rounding can move it could not be measured"
    CHECKSUMS = "only checksums of its result are kept"
    LONG_SUM = "its kernel may add up many terms in this dtype, and can lose this much"
    NO_DIGIT = "no digit of this result survives rounding in this dtype"
    LOST_UPDATE = "the update is too small for this dtype, and rounding loses most of it"


class Rating(IntEnum):
    ROUNDING = 0
    UNDECIDED = 1
    BEYOND = 2


@dataclass(frozen=True)
class Score:
    """The score of the output that fares worst."""

    difference: Difference
    limit: float
    rating: Rating
    units: float
    doubt: str = ""  # why it is undecided
    floor: float = 0.0
    local: LocalError | None = None  # if that, and not the largest error, is beyond rounding

    @property
    def is_worthless(self) -> bool:
        """Whether rounding explains the difference, and leaves nothing of the result."""
        return self.doubt in (Doubt.NO_DIGIT, Doubt.LOST_UPDATE)

    @property
    def figures(self) -> dict[str, float | bool]:
        undecided = self.rating is Rating.UNDECIDED
        return {
            "max_abs": self.difference.max_abs,
            "error_units": self.units,
            "undecided": undecided,
        }

    def amount(self) -> str:
        """How much and where."""
        each = self.difference
        where = f"{each.output} at {list(each.index)}" if each.index else each.output
        if self.local:
            return _local_amount(each.output, each.size, self.local)
        if each.remark:
            return f"in {where}: {each.remark}"
        if each.dtype not in FORMATS:
            among = f"in {each.differing} of {each.size} elements, most " * (each.size != 1)
            return f"{among}in {where}" + f", {each.values}" * bool(each.values)
        if not each.max_abs:
            return "only in choices that are equally right, such as its dtype or the sign of a zero"
        return f"by up to {each.max_abs:.2g} in {where}"

    def against_limit(self) -> str:
        if self.is_worthless:
            return self.doubt
        if self.rating is Rating.UNDECIDED:
            return f"{NO_VERDICT}, since {self.doubt}"
        if math.isinf(self.units):
            return "rounding cannot explain that"
        side = "beyond" if self.rating is Rating.BEYOND else "within"
        units = f"{self.units:,.0f}" if 100 <= self.units < 1e6 else f"{self.units:.3g}"
        return f"{units} error units, {side} the rounding limit of {self.limit:g}"


def worst(scores: Iterable[Score]) -> Score:
    def badness(each: Score) -> tuple[object, ...]:
        plainer = not is_update(each.difference.output)  # than the update of the same tensor
        return each.rating, each.is_worthless, plainer, each.units / each.limit

    return max(scores, key=badness)


def _local_amount(output: str, size: int, error: LocalError) -> str:
    if error.test is LocalTest.SLICE:
        index = ", ".join(":" if each is None else str(each) for each in error.index)
        part = f" at [{index}]" if any(each is not None for each in error.index) else ""
        return f"throughout {output}{part}"
    if error.test is not LocalTest.ELEMENTS:
        words = ("large", "small") if error.test is LocalTest.SCALE else ("high", "low")
        bias = f"{100 * abs(error.bias):.3g}% too {words[error.bias < 0]}"
        return f"by a bias in {output}, which is {bias} on average"
    digits = next(n for n in range(3, 18) if f"{error.actual:.{n}g}" != f"{error.expected:.{n}g}")
    worst = f"{error.actual:.{digits + 1}g} for {error.expected:.{digits + 1}g}"
    worst += f" at {list(error.index)}" if error.index else ""
    if error.count == 1:
        return f"in one element of {output}, {worst}"
    text = f"in {error.count:,} of the {size:,} elements of {output}"
    if error.indices:
        more = error.indices_count - len(error.indices)
        listing = ", ".join(map(str, error.indices)) + f" and {more:,} more" * bool(more)
        text += f", all at index {listing} of dimension {error.dim}"
    text += ", whose sizes should be {:.2g} to {:.2g}".format(*error.magnitudes)
    return text + (" and are zero" if error.all_zero else f", such as {worst}")
