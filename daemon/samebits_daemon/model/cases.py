"""Suites, their workloads, and the frozen cases made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from samebits.records import Check, Status
from samebits_daemon.model.names import unknown

SURVEY_METHOD = 6  # raise it when traits come to be learnt otherwise: stored ones are learnt again
DEFAULT_CHECKS = (Check.FORWARD, Check.BACKWARD, Check.GRADCHECK)


def is_path(suite: str) -> bool:
    """Whether a request gives this suite as a file, and not by its name."""
    return suite.lower().endswith(".py") or "/" in suite


def parse_check(name: str) -> Check:
    try:
        return Check(str(name).strip().lower())
    except ValueError:
        raise unknown("check", str(name), Check) from None


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A set of workloads. A user's file carries its source: nodes share no file system."""

    name: str
    digest: str  # of a file's source; for a built-in suite, its version
    path: str = ""  # where the user's file was read; "" for a built-in suite
    source: bytes = b""
    neighbours: dict[str, bytes] = field(default_factory=dict)  # by path relative to the file
    from_torch: bool = False  # torch supplies its inputs, so torch's version is part of its source


@dataclass(frozen=True, kw_only=True)
class WorkloadInfo:
    name: str
    dtypes: tuple[str, ...] = ()  # run by default; empty: as its inputs come
    only: tuple[str, ...] | None = None  # the dtypes that can be asked for; None: any


@dataclass(frozen=True)
class Draw:
    """A workload's first draw from a global random generator that it has not seeded."""

    generator: str  # its module: torch, numpy.random or random
    source: str  # the user's FILE:LINE, if it is known
    in_eval: bool  # in the `forward` of a module in eval mode

    def __str__(self) -> str:
        where = f" at {self.source}" * bool(self.source) + " (in eval mode)" * self.in_eval
        return f"{self.generator}{where}"


def only_seeded_here(draws: Sequence[Draw]) -> str:
    drawn = " and ".join(map(str, draws))
    return f"Your own runs differ unless you seed, as samebits does, the draws from {drawn}"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a trial run on a CPU showed about a case."""

    method: int = 0
    forward_only: bool = False  # it has a backward pass that was not watched
    differentiable: bool = False
    random: bool = False
    unseeded: tuple[Draw, ...] = ()  # sought in users' workloads only
    precision: str = ""  # the coarsest floating-point type that its forward pass computes in
    backward_precision: str = ""  # the same, over both passes
    families: tuple[str, ...] = ()  # of: matmul, conv; the ops that lower precision can reach
    not_unique: str = ""  # an op that had several right answers
    # The inputs for which torch's own ops give a gradient that is not the derivative, with why.
    irregular: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()  # on what goes unchecked, for the report's notes
    uninitialised: tuple[str, ...] = ()  # the outputs that are left out
    variants: tuple[str, ...] = ()  # of: split, same_as, row, and the layouts


@dataclass(frozen=True, kw_only=True)
class Case:
    """One workload with one set of inputs in one dtype."""

    id: str  # changes with the suite's source and with the inputs
    suite: str
    workload: str
    sample: int = 0
    dtype: str
    inputs: str = ""  # a digest; "" if freezing failed
    upstream: str = ""  # the digest of the upstream gradients; "" if no input requires any
    skip: tuple[Check, ...] = ()  # at its author's wish
    skips_accuracy: bool = False  # likewise
    declares_forms: bool = False  # a user gave it a same_as or a batch_dim
    traits: Traits | None = None  # None if the trial run failed
    trial_seconds: float = 0.0  # what it took: a guide to what the case costs
    untried_on: str = ""  # the peer group of a CPU that cannot run it, and need not try again
    status: Status = Status.OK  # how freezing ended
    reason: str = ""

    def checks(self, requested: Sequence[Check]) -> list[Check]:
        """Those that apply. One that does not is never planned, and is no gap."""
        if self.status is not Status.OK:
            return [requested[0]]  # enough to carry the failure
        if self.declares_forms and set(requested) == set(DEFAULT_CHECKS):
            requested = (*requested, Check.VARIANTS)
        return [check for check in requested if check not in self.skip and self._takes(check)]

    def _takes(self, check: Check) -> bool:
        if check is Check.FORWARD:
            return True
        traits = self.traits or Traits(differentiable=bool(self.upstream), variants=("unknown",))
        if check is Check.VARIANTS:  # what the user promised is planned for a random case too
            promised = {"same_as", "row"} & {*traits.variants}
            return bool(promised or (traits.variants and not traits.random))
        # Another form would draw other random numbers.
        return traits.differentiable and not (check is Check.TRANSFORMS and traits.random)

    @property
    def random(self) -> bool:
        return self.traits is not None and self.traits.random

    @property
    def unseeded(self) -> tuple[Draw, ...]:
        return self.traits.unseeded if self.traits else ()

    def precision(self, check: Check) -> str:
        """The type whose rounding this check's results may show, whatever their own type."""
        if self.traits is None:
            return ""
        return self.traits.precision if check is Check.FORWARD else self.traits.backward_precision
