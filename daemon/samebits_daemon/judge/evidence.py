"""What the judge is given: the sweep's setting, and everything known about one check of a case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from samebits.records import Check, Device, Finding, FlagValue, Kind, Severity, Status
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
from samebits_daemon.model.suspects import EarlierResult, SuspectRecord


@dataclass(frozen=True, kw_only=True)
class JudgeContext:
    devices: Mapping[str, Device]  # by id, the reference device first
    configs: Mapping[str, Flags]  # by name, in the sweep's order
    read_back: Mapping[tuple[str, str], Flags]  # by device and config
    reference_torch: str  # the version that makes the references
    limits: RoundingLimits
    distance: Callable[[str, str], Distance]  # between two results, by digest
    local: Callable[[str, str, LocalErrorSettings], Mapping[str, LocalError]]  # the same, by output
    processes: int = 1  # fresh ones behind each observation
    timeout_seconds: float = 120.0

    @cached_property
    def order(self) -> dict[str, int]:
        return {device: place for place, device in enumerate(self.devices)}

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each device's peer group. One that has none is a group by itself."""
        return {name: device.peer_group or name for name, device in self.devices.items()}

    def hardware(self, devices: Iterable[str]) -> set[str]:
        """Their ids without the install: two installs of torch on one device are one witness."""
        known = self.devices
        return {d.removesuffix(f"@{known[d].interpreter}") if d in known else d for d in devices}


@dataclass(frozen=True)
class Floors:
    """How far a reference moves under rounding, its discrete choices held."""


@dataclass(frozen=True)
class FloorsByElement:
    """How far each element of a reference moves under rounding."""

    thorough: bool


@dataclass(frozen=True)
class SecondReference:
    torch: str = ""  # made under this version; "": on another node
    process: int = 0  # or else, if this is not 0, in a fresh process on the same CPU


@dataclass(frozen=True)
class Flips:
    """How far a reference moves when rounding may flip its discrete choices."""

    lowered_to: str = ""  # in this precision, and not the case's own


@dataclass(frozen=True)
class Control:
    """A run on this device under this config, but with a flag that lowers precision off."""

    device: str
    config: str
    flag: str


@dataclass(frozen=True)
class NewReference:
    """The reference again, on this CPU, in place of one that a suspect made."""

    device: str


@dataclass(frozen=True)
class Rerun:
    """Further runs on this device, in a fresh process."""

    device: str
    flags: tuple[tuple[str, FlagValue], ...]
    turn: int  # a evidence's reruns that differ in this never share a process
    long: bool = False
    repeats: int = field(default=1, compare=False)  # an estimate from timings


@dataclass(frozen=True)
class History:
    """What the case did in earlier sweeps: where it raced, or else its steady results."""

    races: bool


# Evidence that is made only when a verdict depends on it.
Need = Floors | Flips | FloorsByElement | SecondReference | Control | NewReference | Rerun | History


@dataclass(kw_only=True)
class CheckEvidence:
    """Everything that is known about one check of a case. Judge it through `assess`."""

    context: JudgeContext
    case: Case
    check: Check
    observations: Sequence[Observed]
    reference: Reference | None = None  # None if none was sought
    second_references: dict[SecondReference, Reference] = field(default_factory=dict)
    controls: dict[Control, Observed] = field(default_factory=dict)
    reruns: dict[Rerun, Observed] = field(default_factory=dict)
    history: dict[History, Sequence[EarlierResult]] = field(default_factory=dict)
    suspect_records: Sequence[SuspectRecord] = ()  # those that stand, for this check of this case
    known_suspects: frozenset[str] = frozenset()  # devices that reruns of other cases made suspect
    # Where a rule notes what it lacks, for `assess` to return.
    needs: set[Need] = field(default_factory=set)
    # The observations for whose sake it wants reruns, by their device and whether they are steady.
    rerun_for: set[tuple[str, bool]] = field(default_factory=set)

    @cached_property
    def ok(self) -> list[Observed]:
        """In the order of the devices, whatever the order of arrival."""
        order, status = self.context.order, Status.OK
        ok = [each for each in self.observations if each.status is status]
        return sorted(ok, key=lambda each: (order[each.device], each.config))

    def rounding(self, dtype: str) -> Rounding:
        """For an output of this type."""
        return self.context.limits.of(dtype, self.case.computes_in(self.check))

    @property
    def local_settings(self) -> LocalErrorSettings:
        """With the best element floors so far."""
        floors = self.reference and self.reference.element_floors
        precision = self.case.computes_in(self.check)
        flushes = bool(self.case.traits and self.case.traits.families)
        return LocalErrorSettings(
            self.context.limits, precision, floors.digest if floors else "", flushes
        )

    def suspect_record(self, observed: Observed) -> SuspectRecord | None:
        """The one that stands against its device, under its config."""
        for each in self.suspect_records:
            if (each.suspect.device, each.suspect.finding.config) == (
                observed.device,
                observed.config,
            ):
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
        # Which form races worst is chance, so only a mismatch has the form in its id.
        mismatching = figures["variant"] if kind is Kind.VARIANT_MISMATCH else ""
        sample = f"sample {case.sample}, " if case.sample else ""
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
            message=f"{case.workload} ({sample}{self.check}, {case.dtype}) on {observed.device} "
            f"under {observed.config}: {claim}.",
            **figures,
        )
