"""The records that the judge works on: runs, references and distances."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum

from msgspec import Struct

from samebits.records import Check, Status
from samebits_daemon.model.rounding import RoundingLimits


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """An analytical and a numerical derivative, along one direction, that do not agree."""

    input: str
    analytical: float
    numerical: float
    allowed: float


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One variant of a case under `transforms` or `variants`, with the digests of its results."""

    name: str
    results: tuple[str, ...]  # the distinct ones
    plain: str  # the digest that they should equal, from the first process


# A fleet makes millions of `Runs` and `Observed`, and a Struct is ten times faster to create than a
# dataclass.
class Runs(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, cache_hash=True):
    """What the repeats of one check gave, in one process or in several."""

    count: int = 0
    digests: tuple[str, ...] = ()  # the distinct results, in order of first appearance
    counts: tuple[int, ...] = ()  # how many runs gave each of them, if there are several
    soaked: int = 0  # how many of the runs were made in a soak
    kept: tuple[str, ...] = ()  # stored: each process's first result, and the farthest from it
    differed_in_process: bool = False
    # the digest with arbitrary choices (such as ties) normalised, if it has any
    canonical: str = ""
    nondet_tol: float | None = None
    gradient_scale: float = 0.0  # the largest finite gradient element, if backward passes differed
    disagreement: Disagreement | None = None
    variants: tuple[Variant, ...] = ()
    skipped: tuple[tuple[str, str], ...] = ()  # the variants that could not run, with reasons

    @property
    def steady(self) -> bool:
        return len(self.digests) <= 1

    @property
    def by_digest(self) -> Counter[str]:
        """How many runs gave each result. Empty if there are several, and they were not counted."""
        counts = (self.count,) if self.steady else self.counts
        return Counter(dict(zip(self.digests, counts, strict=False)))

    @property
    def comparable(self) -> tuple[str, ...]:
        """The stored results to compare with a reference or another device."""
        return (self.canonical,) if self.canonical else self.kept

    def then(self, later: "Runs") -> "Runs":
        """Merge these runs with those of a later process."""
        tolerances = [each.nondet_tol for each in (self, later) if each.nondet_tol is not None]
        more = {each.name: each.results for each in later.variants}
        variants = tuple(
            replace(each, results=tuple(dict.fromkeys(each.results + more.get(each.name, ()))))
            for each in self.variants
        )
        digests = tuple(dict.fromkeys(self.digests + later.digests))
        counts = self.by_digest + later.by_digest if digests[1:] else Counter()
        is_counted = counts.total() == self.count + later.count
        return Runs(
            count=self.count + later.count,
            digests=digests,
            counts=tuple(counts[each] for each in digests) if counts and is_counted else (),
            soaked=self.soaked + later.soaked,
            kept=tuple(dict.fromkeys(self.kept + later.kept)),
            differed_in_process=self.differed_in_process or later.differed_in_process,
            canonical=self.canonical or later.canonical,
            nondet_tol=max(tolerances, default=None),
            gradient_scale=max(self.gradient_scale, later.gradient_scale),
            disagreement=self.disagreement or later.disagreement,
            variants=variants or later.variants,
            skipped=self.skipped or later.skipped,
        )


class Observed(Struct, frozen=True, kw_only=True, gc=False):
    """An observation as the judge needs it. `samebits.Observation` is its public form."""

    case: str
    check: Check
    config: str
    device: str
    status: Status
    reason: str = ""
    seconds: float = 0.0
    runs: Runs = Runs()
    error_units: float | None = None  # filled in by judging


@dataclass(frozen=True, kw_only=True)
class ElementFloors:
    """How far rounding inside the workload can move each element of a reference."""

    digest: str  # of a stored result that holds each output's floors
    thorough: bool  # True if measured with many tries, and not only the first few
    largest_input: float


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The float64 result of one check of one case."""

    case: str
    check: Check
    device: str  # the CPU that made it
    digest: str = ""  # "" if it could not be made, or if only its floors are needed
    reason: str = ""  # why it could not be made
    dtype: str = "float64"  # or float32, for 16-bit work that has no float64 form
    # The floors and flips are by output, and are measured only when a verdict depends on them.
    floors: dict[str, float] | None = None  # how far rounding moves it, discrete choices fixed
    # How far it moves when rounding may flip those choices, by precision ("" is the case's own).
    flips: dict[str, dict[str, float]] = field(default_factory=dict)
    elementwise: bool = False  # whether results are judged element by element too
    element_floors: ElementFloors | None = None

    @property
    def measured(self) -> int:
        """How many of the optional measurements it has."""
        return bool(self.element_floors) + (self.floors is not None) + ("" in self.flips)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """How far one output of a result is from the same output of another."""

    output: str
    dtype: str  # the first result's
    size: int
    differing: int  # how many elements differ
    max_abs: float  # infinite for a NaN or an infinity on one side only, or another shape
    index: tuple[int, ...]  # of the largest difference
    scale: float  # the second result's largest finite magnitude
    remark: str = ""  # what an infinite difference consists of
    same_bits: bool = False
    extra: bool = False  # the second result has no such output
    nans: int = 0  # in the first result
    infinite: int = 0  # how many elements have an infinite difference
    sizes: tuple[int, ...] = ()  # the elements of both, if their shapes differ
    values: str = ""  # of integers and booleans, both results' at `index`: "3 for 4"


Distance = tuple[Difference, ...]


class LocalTest(StrEnum):
    """See `tensors.local_errors`."""

    ELEMENTS = "elements"
    SLICE = "slice"
    SCALE = "scale"
    OFFSET = "offset"


class LocalError(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One output's worst error, measured against the size of the elements where it occurs."""

    test: LocalTest
    units: float
    lost: float = 0.0  # the share of its magnitude that the output lacks by being zero
    spread: float = 0.0  # the share of its elements that are over half of the limit
    bias: float = 0.0  # under scale and offset, as a share of the mean magnitude
    index: tuple[int | None, ...] = ()  # of the worst element or slice; None is a whole dimension
    # The remaining fields describe the elements that are over the limit.
    count: int = 0
    actual: float = 0.0  # the worst one's value
    expected: float = 0.0
    magnitudes: tuple[float, float] = (0.0, 0.0)  # the least and the greatest expected
    all_zero: bool = False
    dim: int = 0  # if `indices` is set, a dimension in which a few indices hold them all
    indices: tuple[int, ...] = ()  # the first few
    indices_count: int = 0


@dataclass(frozen=True)
class LocalErrorSettings:
    """All that local errors depend on, other than the two results."""

    limits: RoundingLimits
    precision: str  # the coarsest type that the case computes in
    floors: str  # the digest of its element floors; "" for none
    flushes: bool = False  # whether it runs an op in which some cards flush float16 subnormals


# Raise this whenever the way of measuring `Difference` or `LocalError` changes.
DISTANCE_METHOD = 3


@dataclass(frozen=True)
class Measured:
    """What is stored about two results."""

    distance: Distance
    method: int
    local_settings: LocalErrorSettings | None = None  # the most recently used
    local: dict[str, LocalError] = field(default_factory=dict)  # under those settings, by output
