"""Suites, their workloads, and the frozen cases made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from samebits.records import Check, Kind, Status
from samebits_daemon.model.checks import CHECKS, Needs
from samebits_daemon.model.dtypes import coarsest
from samebits_daemon.model.forms import DECLARED_FORMS, DEFAULT_FORMS, WITHOUT_GRADIENTS
from samebits_daemon.model.names import amount, listed, unknown

# Raise this when the trial run changes what it learns. Stored traits are then learnt again.
TRIAL_RUN_METHOD = 7
NODE_HOLDS = "a runner on this node can hold"
DEFAULT_CHECKS = tuple(check for check, row in CHECKS.items() if row.by_default)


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
    neighbours: dict[str, bytes] = field(default_factory=dict)  # by path, as imports name them
    folders: dict[str, str] = field(default_factory=dict)  # of the neighbours not beside the file
    module: str = ""  # its dotted name, if it is imported with its package
    tensors: tuple[str, ...] = ()  # the digests of stored files that its source reads
    from_torch: bool = False  # torch supplies its inputs, so torch's version is part of its source
    is_capture: bool = False  # `path` is its folder, and `source` is its index
    has_custom_ops: bool = False  # of a capture

    @property
    def is_code(self) -> bool:
        """Whether it is a user's file."""
        return bool(self.path) and not self.is_capture

    @property
    def may_change(self) -> bool:
        """Whether it runs code that its digest does not cover, so that nothing can be reused."""
        return self.is_code or self.has_custom_ops


@dataclass(frozen=True, kw_only=True)
class CapturedCall:
    """What is known about a workload that is one op of a capture."""

    source: str = ""  # the user's FILE:LINE
    draws: bool = False  # whether it drew random numbers in the job
    terms: int = 0  # the most that its kernel may add up in the result's own dtype
    without_terms: str = ""  # an output that is no such sum


class Reduction(StrEnum):
    """What a workload returns in place of a result that is as large as its device allows."""

    ERROR_COUNT = "error_count"  # how many elements differ from an exact answer
    CHECKSUMS = "checksums"  # which only a peer can be expected to match


@dataclass(frozen=True, kw_only=True)
class WorkloadInfo:
    name: str
    dtypes: tuple[str, ...] = ()  # run by default; empty: as its inputs come
    only: tuple[str, ...] | None = None  # the dtypes that can be asked for; None: any
    captured: CapturedCall | None = None
    reduction: Reduction | None = None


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


class DefectKind(StrEnum):
    NAN = "nan"
    UNINITIALISED_MEMORY = "uninitialised_memory"
    RANDOM_NUMBERS = "random_numbers"
    CHANGED_STATE = "changed_state"


@dataclass(frozen=True, kw_only=True)
class Defect:
    """Something wrong with a case that one run shows, with nothing to compare it with."""

    kind: DefectKind
    check: Check = Check.FORWARD  # the one that reports it
    outputs: tuple[str, ...] = ()  # those that it makes wrong
    tensors: tuple[str, ...] = ()  # the frozen ones that were never written, or that were changed
    op: str = ""  # that made a NaN; for random numbers, their generator
    position: int = 0  # of that op, among the call's
    source: str = ""  # the user's FILE:LINE, if it is known

    @property
    def finding_kind(self) -> Kind:
        return Kind.INVALID_RESULT if self.outputs else Kind.SIDE_EFFECT

    def __str__(self) -> str:
        outputs, tensors = listed(self.outputs), listed(self.tensors)
        at = f" at {self.source}" * bool(self.source)
        match self.kind:
            case DefectKind.NAN:
                return f"finite inputs give NaN in {outputs}, first from {self.op}{at}"
            case DefectKind.UNINITIALISED_MEMORY:
                where = f"nothing has written {tensors}" if tensors else f"see torch.empty{at}"
                return f"{outputs} depends on uninitialised memory: {where}"
            case DefectKind.RANDOM_NUMBERS:
                return f"a module in eval mode draws random numbers from {self.op}{at}"
            case DefectKind.CHANGED_STATE:
                return f"a call changes the module's {tensors}, so later answers can differ"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a trial run on a CPU showed about a case."""

    method: int = 0
    forward_only: bool = False  # it has a backward pass that was not watched
    differentiable: bool = False
    random: bool = False
    unseeded: tuple[Draw, ...] = ()  # looked for in users' workloads only
    precision: str = ""  # the coarsest floating-point type that its forward pass computes in
    backward_precision: str = ""  # the same, over both passes
    families: tuple[str, ...] = ()  # of: matmul, conv; the ops that lower precision can reach
    not_unique: str = ""  # an op that had several right answers
    # The inputs for which torch's own ops give a gradient that is not the derivative, with why.
    irregular: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()  # on what goes unchecked, for the report's notes
    uninitialised: tuple[str, ...] = ()  # the outputs that are left out
    variants: tuple[str, ...] = ()  # of: split, the default forms, and the layouts
    written: tuple[str, ...] = ()  # the tensors that it writes in place, if only with equal values
    updates: dict[str, str] = field(default_factory=dict)  # outputs near a given tensor, with it
    returns_nothing: bool = False  # its results are only what it changes
    defects: tuple[Defect, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LargeInputs:
    """Where a case's inputs are stored, if some of its storages have files of their own."""

    file: str  # the digest of the file with everything else, which names the others
    storages: tuple[str, ...]  # their digests
    size: int  # the bytes that the inputs take in memory


def too_large(size: int, check: Check, room: int, where: str) -> str:
    """Why inputs of this size cannot be checked in `room` bytes, or "" if they can."""
    gradients = Needs.GRADIENTS in CHECKS[check].needs
    if size * (1 + gradients) <= room:
        return ""
    more = " and their gradients as much again" * gradients
    return f"its inputs take {amount(size)}{more}, and {where} {amount(room)}"


@dataclass(frozen=True, kw_only=True)
class Case:
    """One workload with one set of inputs in one dtype."""

    id: str  # changes with the suite's source and with the inputs
    suite: str
    workload: str
    sample: int = 0
    dtype: str
    inputs: str = ""  # a digest that is the same however they are stored; "" if freezing failed
    large: LargeInputs | None = None  # None: `inputs` names their only file
    upstream: str = ""  # the digest of the upstream gradients; "" if no input requires any
    skip: tuple[Check, ...] = ()  # the checks that its author turned off
    skips_accuracy: bool = False  # whether its author turned the float64 comparison off
    declares_forms: bool = False  # a user gave it a same_as or a batch_dim
    same_as: str = ""  # that function's name
    declares_reference: bool = False
    captured: CapturedCall | None = None
    reduction: Reduction | None = None
    traits: Traits | None = None  # None if the trial run failed
    trial_seconds: float = 0.0  # the trial run's time, which estimates what the case costs
    untried_on: str = ""  # the peer group of a CPU that cannot run it, and need not try again
    status: Status = Status.OK  # how freezing ended
    reason: str = ""

    @property
    def inputs_file(self) -> str:
        return self.large.file if self.large else self.inputs

    @property
    def files(self) -> tuple[str, ...]:
        """The digests of all the stored files that a node needs to run it."""
        storages = self.large.storages if self.large else ()
        return tuple(filter(None, (self.inputs_file, self.upstream, *storages)))

    @property
    def size(self) -> int:
        """The bytes that its inputs take in memory, or 0 if none of them is large."""
        return self.large.size if self.large else 0

    def checks(self, requested: Sequence[Check]) -> list[Check]:
        """The checks that apply to this case. The others are not planned, and are not gaps."""
        if self.status is not Status.OK:
            return [requested[0]]  # one check is enough to report the failure
        by_default = self.traits is not None and bool(
            {*WITHOUT_GRADIENTS} & {*self.traits.variants}
        )
        if (self.declares_forms or by_default) and set(requested) == set(DEFAULT_CHECKS):
            requested = (*requested, Check.VARIANTS)
        return [check for check in requested if check not in self.skip and self._takes(check)]

    def asked_for(self, requested: Sequence[Check]) -> Self:
        """This case with only its default forms, unless `variants` is requested."""
        if (
            Check.VARIANTS in requested
            or not self.traits
            or Check.VARIANTS not in self.checks(requested)
        ):
            return self
        return self.with_forms(DEFAULT_FORMS)

    def with_forms(self, forms: Sequence[str]) -> Self:
        """This case with no other forms of `variants` than these."""
        if not self.traits:
            return self
        kept = tuple(each for each in self.traits.variants if each in forms)
        return replace(self, traits=replace(self.traits, variants=kept))

    def defects(self, check: Check) -> list[Defect]:
        return [each for each in self.traits.defects if each.check is check] if self.traits else []

    def untried(self) -> Self:
        return replace(self, traits=None)

    def _takes(self, check: Check) -> bool:
        if not CHECKS[check].needs:
            return True
        traits = self.traits or Traits(differentiable=bool(self.upstream), variants=("unknown",))
        declared = {*DECLARED_FORMS} & {*traits.variants}  # these are run for a random case too
        met = {
            Needs.GRADIENTS: traits.differentiable,
            Needs.NO_RANDOM_NUMBERS: not traits.random,
            Needs.VARIANTS: declared or (traits.variants and not traits.random),
        }
        return all(met[need] for need in CHECKS[check].needs)

    @property
    def irregular(self) -> dict[str, str]:
        return self.traits.irregular if self.traits else {}

    @property
    def random(self) -> bool:
        if self.traits is None:  # as for a captured op that a CPU lacks
            return self.captured is not None and self.captured.draws
        return self.traits.random

    @property
    def only_among_peers(self) -> bool:
        """Whether another kind of device, another config or float64 rightly gives other values."""
        return self.random or self.reduction is Reduction.CHECKSUMS

    @property
    def unseeded(self) -> tuple[Draw, ...]:
        return self.traits.unseeded if self.traits else ()

    def computes_in(self, check: Check) -> str:
        """Its `precision`, or a guess where the trial run did not show one."""
        return self.precision(check) or coarsest(self.dtype) or "float32"

    def precision(self, check: Check) -> str:
        """The type whose rounding this check's results may show, whatever their own type."""
        if self.traits is None:
            return ""
        return self.traits.precision if check is Check.FORWARD else self.traits.backward_precision
