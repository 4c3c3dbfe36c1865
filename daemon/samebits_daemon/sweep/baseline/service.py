"""Compares two sweeps: a running one with its baseline, or any two from what is stored."""

from dataclasses import replace

from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Check, Diff, Uncompared
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.model.evidence import Reference
from samebits_daemon.store import Store
from samebits_daemon.sweep.baseline.sweep_diff import SweepDiffer
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.sweep.progress import Progress


def diff_sweeps(store: Store, before: str, after: str) -> Diff:
    """Compare two stored sweeps without running anything. `before` may name a schedule."""
    earlier, later = store.baselines.find_baseline(before), store.sweeps.get_sweep(after)
    for sweep in (earlier, later):
        if not sweep.state.finished:
            raise InvalidRequestError(f"sweep {sweep.id} is still {sweep.state}")
    for sweep in (earlier, later):
        if sweep.error or not sweep.coverage.planned:
            reason = f"sweep {sweep.id} was never judged: {sweep.error or sweep.state}"
            unjudged = Uncompared(reason=reason, count=later.coverage.planned, broken=True)
            return Diff(before=earlier.id, after=later.id, uncompared=(unjudged,))
    if (stored := store.baselines.get_diff(later.id)) and stored.before == earlier.id:
        return stored

    comparison = SweepDiffer(store, earlier, later)
    comparison.use(_stored_references(store, comparison))
    diff = comparison.diff
    store.reported_findings.note_findings(diff.changed)
    changed, new, gone = (
        tuple(store.waivers.with_waivers(f)) for f in (diff.changed, diff.new, diff.gone)
    )
    return replace(diff, changed=changed, new=new, gone=gone)


def _stored_references(store: Store, comparison: SweepDiffer) -> dict[tuple[str, Check], Reference]:
    """Return the stored references. The earlier case's is used if it has more floors."""
    earlier = comparison.earlier_ids
    found = store.baselines.stored_references({*earlier, *earlier.values()})
    chosen = {}
    for case, check in comparison.to_measure:
        keys = ((case.id, check), (earlier[case.id], check))
        if either := [found[key] for key in keys if key in found]:
            chosen[case.id, check] = max(either, key=lambda each: each.measured)
    return chosen


def against_baseline(
    store: Store, progress: Progress, references: References, totals: SweepTotals
) -> SweepDiffer | None:
    """Adds drift to the findings of a sweep that has been judged. None if it has no baseline."""
    sweep = progress.sweep
    if not sweep.request.baseline:
        return None
    try:
        comparison = SweepDiffer(store, store.sweeps.get_sweep(sweep.request.baseline), sweep)
    except NotFoundError:
        progress.add(problems=[f"The baseline, sweep {sweep.request.baseline}, has been deleted."])
        return None
    comparison.use(references.for_all(comparison.to_measure))
    comparison.measure(references)
    store.findings.put_findings(sweep.id, comparison.diff.changed)
    for case, findings in comparison.drifted:
        totals.add(case, (), findings)
    progress.add(problems=comparison.problems())
    return comparison
