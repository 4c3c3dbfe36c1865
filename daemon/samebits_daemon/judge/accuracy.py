"""Holds each observation against the float64 reference."""

from collections.abc import Iterator
from dataclasses import replace

from samebits.records import Finding, Kind, Severity, Status
from samebits_daemon.judge.docket import Control, Docket, Want
from samebits_daemon.judge.units import Score, Standing, score, worst
from samebits_daemon.model.dtypes import FORMATS, TF32_EPS
from samebits_daemon.model.evidence import Observed

_TF32_LIMIT = 16  # error units of TF32's own precision
TF32_REMARK = "TF32 explains it, and it goes away with tf32=false"


class Accuracy:
    def __init__(self, docket: Docket) -> None:
        self._docket = docket
        self._by_results: dict[tuple[str, ...], Score] = {}  # devices that agree are scored once
        self._confirmed_on = ""
        scores = [self.of(observed) for observed in docket.ok]
        if scores and all(each and each.standing is Standing.BEYOND for each in scores):
            self._hear_second_reference()

    def of(self, observed: Observed) -> Score | None:
        """None if there is no reference."""
        reference = self._docket.reference
        if reference is None or not reference.digest:
            return None
        results = observed.runs.comparable
        if results not in self._by_results:
            self._by_results[results] = self._against(results, reference.digest)
        return self._by_results[results]

    def _against(self, results: tuple[str, ...], reference: str) -> Score:
        return worst(score(self._docket, result, reference) for result in results)

    def _hear_second_reference(self) -> None:
        """When everything disagrees with the reference, the reference may be what is wrong."""
        second = self._docket.second_reference
        if second is None:
            self._docket.wants.add(Want.SECOND_REFERENCE)
        elif second.digest:
            self._confirmed_on = second.device
            for results, first in self._by_results.items():
                if self._against(results, second.digest).standing is not Standing.BEYOND:
                    doubt = f"a second reference, made on {second.device}, sides with the result"
                    self._by_results[results] = replace(
                        first, standing=Standing.UNDECIDED, doubt=doubt
                    )

    def asked_for(self, observed: Observed, error: Score) -> bool:
        """Whether the error is the lower precision that TF32 was allowed to use."""
        docket = self._docket
        allowed = docket.setting.read_back.get((observed.device, observed.config), {}).get("tf32")
        families = docket.case.traits.families if docket.case.traits else ()
        if not (allowed in families or (allowed is True and families)):
            return False
        single = FORMATS["float32"].eps
        own = FORMATS.get(error.difference.dtype)
        if not own or own.eps != single or error.units * single / TF32_EPS > _TF32_LIMIT:
            return False
        control = self._control(observed)
        if control is None or control.status is not Status.OK:
            return False
        without = self.of(control)
        return without is not None and without.standing is not Standing.BEYOND

    def _control(self, observed: Observed) -> Observed | None:
        docket, configs = self._docket, self._docket.setting.configs
        flags = {**configs[observed.config], "tf32": False}
        for other in docket.ok:
            if other.device == observed.device and configs[other.config] == flags:
                return other
        wanted = Control(observed.device, observed.config)
        if wanted not in docket.controls:
            docket.wants.add(wanted)
        return docket.controls.get(wanted)

    def findings(self) -> Iterator[Finding]:
        docket = self._docket
        if (reference := docket.reference) is None:
            return
        for observed in docket.ok:
            error = self.of(observed)
            if error is None:
                claim = (
                    f"no accuracy verdict, since it has no float64 reference: {reference.reason}"
                )
                yield docket.finding(Kind.INACCURATE, Severity.INFO, observed, claim)
            elif error.standing is not Standing.ROUNDING:
                yield self._finding(observed, error, reference.device)

    def _finding(self, observed: Observed, error: Score, made_on: str) -> Finding:
        severity = Severity.INFO
        claim = f"it differs from the float64 reference {error.amount()}: {error.against_limit()}"
        if error.standing is Standing.BEYOND and self.asked_for(observed, error):
            severity, claim = Severity.WARNING, f"{claim}. {TF32_REMARK}"
        elif error.standing is Standing.BEYOND:
            again = f" and again on {self._confirmed_on}" if self._confirmed_on else ""
            severity, claim = Severity.ERROR, f"{claim}. The reference was made on {made_on}{again}"
        return self._docket.finding(Kind.INACCURATE, severity, observed, claim, **error.figures)
