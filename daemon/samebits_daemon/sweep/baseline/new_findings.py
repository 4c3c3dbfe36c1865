"""Marks a sweep's new findings, and stores them in its schedule's history."""

from dataclasses import replace
from functools import partial

from samebits.records import Finding, Sweep
from samebits_daemon.judge.baseline.finding_history import FindingHistory, Update
from samebits_daemon.judge.baseline.matching import ComparedSweep
from samebits_daemon.store import Store
from samebits_daemon.sweep.baseline.sweep_diff import SweepDiffer, later_observations


class NewFindingMarker:
    def __init__(self, store: Store, sweep: Sweep, comparison: SweepDiffer | None) -> None:
        self._store, self._sweep, self._comparison = store, sweep, comparison
        self._devices = {device.id: device for device in store.sweeps.list_devices(sweep.id)}
        self._findings = store.waivers.with_waivers(store.findings.stored_findings(sweep.id))
        self._history = FindingHistory(
            store.reported_findings.list_reported(sweep.schedule),
            self._devices,
            sweep.request.baseline if comparison else "",
            comparison.matching.earlier_findings() if comparison else (),
        )

    def mark(self) -> None:
        """Store which findings are new. Call it before the sweep finishes and metrics show it."""
        new = {each.id for each in self._findings if self._history.is_new(each)}

        def marked(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
            return tuple(replace(each, new=each.id in new, waiver="") for each in findings)

        self._store.findings.put_findings(
            self._sweep.id, marked(tuple(each for each in self._findings if each.id in new))
        )
        if self._comparison:
            diff = self._comparison.diff
            gone = tuple(replace(each, new=False) for each in diff.gone)
            self._store.baselines.put_diff(
                replace(diff, changed=marked(diff.changed), new=marked(diff.new), gone=gone)
            )

    def update(self, *, all_judged: bool = True) -> Update:
        """Return the changes to the history. Without `all_judged`, nothing counts as fixed."""
        side = ComparedSweep(sweep=self._sweep, devices=self._devices)
        unpaired = self._comparison.pairing.unpaired if self._comparison else ()
        # A waiver that came or went since `mark` counts as well.
        findings = [
            now if now.waiver else then
            for then, now in zip(
                self._findings, self._store.waivers.with_waivers(self._findings), strict=True
            )
        ]
        lookup = partial(later_observations, self._store, side)
        return self._history.update(
            findings, lookup if all_judged else lambda _: iter(()), unpaired
        )

    def remember(self, update: Update | None = None) -> None:
        """Store the changes. Call it only for a sweep that the metrics show."""
        update = update or self.update()
        self._store.reported_findings.update_reported(
            self._sweep.schedule, update.seen, update.forgotten
        )
