"""The judge's input: the sweep's context, and all that is known about one check of a case."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from samebits.records import Check, Device, Finding, FlagValue, Kind, Severity, Status
from samebits_daemon.judge.cohorts import Cohorts
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import (
    Distance,
    LocalError,
    LocalErrorSettings,
    Observed,
    Reference,
)
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.rounding import Rounding, RoundingLimits
from samebits_daemon.model.suspects import EarlierResult, SuspectRecord, peer_key


@dataclass(frozen=True, kw_only=True)
class JudgeContext:
    devices: Mapping[str, Device]  # by id, the reference device first
    configs: Mapping[str, Flags]  # by name, in the sweep's order
    read_back: Mapping[tuple[str, str], Flags]  # by device and config
    reference_torch: str  # the version that makes the references
    limits: RoundingLimits
    distance: Callable[[str, str], Distance]  # between two results, by digest
    # local errors between two results, by output
    local: Callable[[str, str, LocalErrorSettings], Mapping[str, LocalError]]
    processes: int = 1  # how many fresh processes each observation used
    timeout_seconds: float = 120.0

    @cached_property
    def order(self) -> dict[str, int]:
        return {device: place for place, device in enumerate(self.devices)}

    @cached_property
    def groups(self) -> dict[str, str]:
        return {name: peer_key(device) for name, device in self.devices.items()}

    def hardware(self, devices: Iterable[str]) -> set[str]:
        """Return their ids without the install, so that two installs on one device count once."""
        known = self.devices
        return {d.removesuffix(f"@{known[d].interpreter}") if d in known else d for d in devices}


@dataclass(frozen=True)
class Floors:
    """Asks how far rounding moves a reference, with its discrete choices fixed."""


@dataclass(frozen=True)
class FloorsByElement:
    """Asks how far rounding moves each element of a reference."""

    thorough: bool


@dataclass(frozen=True)
class SecondReference:
    torch: str = ""  # make it under this torch version; "": on another node
    process: int = 0  # if not 0, make it in a fresh process on the same CPU instead


@dataclass(frozen=True)
class Flips:
    """Asks how far a reference moves when rounding may flip its discrete choices."""

    lowered_to: str = ""  # a precision to use instead of the case's own


@dataclass(frozen=True)
class Control:
    """Asks for a run on this device and config, with one lower-precision flag turned off."""

    device: str
    config: str
    flag: str


@dataclass(frozen=True)
class NewReference:
    """Asks for a reference from this CPU, to replace one that a suspect made."""

    device: str


@dataclass(frozen=True)
class Rerun:
    """Asks for more runs on this device, in a fresh process."""

    device: str
    flags: tuple[tuple[str, FlagValue], ...]
    round_number: int  # reruns of one check in different rounds never share a process
    long: bool = False
    repeats: int = field(default=1, compare=False)  # an estimate from timings


@dataclass(frozen=True)
class History:
    """Asks what the case did in earlier sweeps: its races, or else its steady results."""

    races: bool


# Evidence that is made only when a verdict depends on it.
Need = Floors | Flips | FloorsByElement | SecondReference | Control | NewReference | Rerun | History


@dataclass(kw_only=True)
class CheckEvidence:
    """Everything that is known about one check of a case. Judge it through `assess`."""

    context: JudgeContext
    case: Case
    check: Check
    observations: Collection[Observed]
    cohorts: Cohorts | None = None  # the same observations in short, if the fleet is large
    reference: Reference | None = None  # None if none was asked for
    second_references: dict[SecondReference, Reference] = field(default_factory=dict)
    controls: dict[Control, Observed] = field(default_factory=dict)
    reruns: dict[Rerun, Observed] = field(default_factory=dict)
    history: dict[History, Sequence[EarlierResult]] = field(default_factory=dict)
    suspect_records: Sequence[SuspectRecord] = ()  # the open ones for this check of this case
    known_suspects: frozenset[str] = frozenset()  # devices that reruns of other cases made suspect
    # A rule adds what it lacks here, and `assess` returns it.
    needs: set[Need] = field(default_factory=set)
    # The observations that the reruns are for, as (device, whether its runs are steady).
    rerun_for: set[tuple[str, bool]] = field(default_factory=set)

    @property
    def in_short(self) -> Collection[Observed]:
        """The observations of each cohort's first device. All of them if there are no cohorts."""
        return self.cohorts.observations if self.cohorts else self.observations

    @cached_property
    def ok(self) -> list[Observed]:
        """The ok observations in device order, so that their order of arrival has no effect."""
        order, status = self.context.order, Status.OK
        ok = [each for each in self.observations if each.status is status]
        return sorted(ok, key=lambda each: (order[each.device], each.config))

    def rounding(self, dtype: str) -> Rounding:
        """Return the rounding model for an output of this dtype."""
        return self.context.limits.of(dtype, self.case.computes_in(self.check))

    @property
    def local_settings(self) -> LocalErrorSettings:
        """The settings for measuring local errors, with the best element floors so far."""
        floors = self.reference and self.reference.element_floors
        precision = self.case.computes_in(self.check)
        flushes = bool(self.case.traits and self.case.traits.families)
        return LocalErrorSettings(
            self.context.limits, precision, floors.digest if floors else "", flushes
        )

    def suspect_record(self, observed: Observed) -> SuspectRecord | None:
        """Return the open record for this observation's device and config, if there is one."""
        key = observed.device, observed.config
        for each in self.suspect_records:
            if (each.suspect.device, each.suspect.finding.config) == key:
                return each
        return None

    def earlier_results(self, need: History) -> Sequence[EarlierResult] | None:
        if need not in self.history:
            self.needs.add(need)
        return self.history.get(need)

    def finding(
        self, kind: Kind, severity: Severity, observed: Observed, claim: str, **figures: Any
    ) -> Finding:
        case = self.case
        identity = (case.suite, case.workload, case.sample, case.dtype, self.check)
        # Which variant races worst is chance, so only a mismatch has the variant in its id.
        mismatching = figures["variant"] if kind is Kind.VARIANT_MISMATCH else ""
        sample = f"sample {case.sample}, " if case.sample else ""
        at = f" at {case.captured.source}" if case.captured and case.captured.source else ""
        figures.setdefault("devices", (observed.device,))
        return Finding(
            id=stable_id(kind, *identity, observed.config, observed.device, mismatching),
            kind=kind,
            severity=severity,
            suite=case.suite,
            workload=case.workload,
            sample=case.sample,
            check=self.check,
            dtype=case.dtype,
            config=observed.config,
            runs=observed.runs.count,
            distinct=len(observed.runs.digests),
            message=f"{case.workload}{at} ({sample}{self.check}, {case.dtype}) on "
            f"{observed.device} under {observed.config}: {claim}.",
            **figures,
        )
