"""What the judge is given: the sweep's setting, and everything known about one check of a case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from samebits.records import Check, Device, Finding, Kind, Severity, Status
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Distance, Observed, Reference
from samebits_daemon.model.flags import Flags
from samebits_daemon.model.names import stable_id


@dataclass(frozen=True, kw_only=True)
class Setting:
    devices: Mapping[str, Device]  # by id, the reference device first
    configs: Mapping[str, Flags]  # by name, in the sweep's order
    read_back: Mapping[tuple[str, str], Flags]  # by device and config
    reference_torch: str  # the version that makes the references
    limit: float
    limit_16bit: float
    distance: Callable[[str, str], Distance]  # between two results, by digest

    @cached_property
    def order(self) -> dict[str, int]:
        return {device: place for place, device in enumerate(self.devices)}


@dataclass(frozen=True)
class Floors:
    """How far a reference moves under rounding, its discrete choices held."""


@dataclass(frozen=True)
class SecondReference:
    torch: str = ""  # made under this version; "": on another node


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


# Evidence that is made only when a verdict depends on it.
Wanted = Floors | Flips | SecondReference | Control


@dataclass(kw_only=True)
class Docket:
    """Judging notes in `wants` what it lacks. Supply that, and judge again."""

    setting: Setting
    case: Case
    check: Check
    observations: Sequence[Observed]
    reference: Reference | None = None  # None if none was sought
    second_references: dict[SecondReference, Reference] = field(default_factory=dict)
    controls: dict[Control, Observed] = field(default_factory=dict)
    wants: set[Wanted] = field(default_factory=set)

    @cached_property
    def ok(self) -> list[Observed]:
        """In the order of the devices, whatever the order of arrival."""
        ok = [each for each in self.observations if each.status is Status.OK]
        return sorted(ok, key=lambda each: (self.setting.order[each.device], each.config))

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
