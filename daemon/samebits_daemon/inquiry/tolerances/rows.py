"""Makes one row for each tolerance to measure, from the sweep's observations and findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from samebits.errors import InvalidRequestError
from samebits.records import Check, Device, Finding, Kind, Severity, Status, Tolerance
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import CHECKS, GRADCHECKS, PAIRED
from samebits_daemon.model.evidence import Distance, Observed, Runs
from samebits_daemon.model.findings import NO_VERDICT, RACES
from samebits_daemon.model.forms import form_of
from samebits_daemon.model.names import matches_any, unknown

# A suite, workload, dtype, config and peer group. A fault in any check refuses all their rows.
Scope = tuple[str, str, str, str, str]
Lane = tuple[Check, str, str]  # with a config and a peer group


@dataclass
class Series:
    """Every run of one of a row's samples."""

    case: Case
    runs: int
    steady: bool
    swept: tuple[str, ...] = ()  # the results that the sweep kept
    bounds: tuple[str, ...] = ()  # `swept`, and the bounds from every later process
    # Only the later bounds.
    by_device: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)
    nondet_tol: float = 0.0  # the smallest that every pair of backward passes would have passed
    widest: Distance = ()  # between the backward passes made since the sweep
    cut_short: bool = False
    by_process: bool = False  # its results varied, but never within a process
    variant: str = ""  # under a check of pairs, the form that was run
    plain: tuple[str, ...] = ()  # the bounds of the form that it is compared with


@dataclass
class Row:
    tolerance: Tolerance
    peer_group: str
    findings: list[Finding]  # those in its scope
    series: list[Series] = field(default_factory=list)
    settled: bool = False

    @property
    def scope(self) -> Scope:
        own = self.tolerance
        return own.suite, own.workload, own.dtype, own.config, self.peer_group

    def change(self, **fields: Any) -> None:
        self.tolerance = replace(self.tolerance, **fields)

    def refuse(self, why: str, **fields: Any) -> None:
        """Gives the row no tolerance.

        The first reason is kept, but a fault replaces any other reason.
        """
        own = self.tolerance
        if not own.refusal or (fields.get("fault") and not own.fault):
            nothing = {"atol": None, "rtol": None, "nondet_tol": None, "against": (), "finding": ""}
            self.change(refusal=why, fresh_runs=0, **nothing | fields)
            self.settled = True

    def finding_on(self, case: Case, kinds: Iterable[Kind]) -> Finding | None:
        wanted = [(case.sample, self.tolerance.check, kind) for kind in kinds]
        return next((f for f in self.findings if (f.sample, f.check, f.kind) in wanted), None)


def of_sample(case: Case, text: str) -> str:
    return f"sample {case.sample}: {text}" if case.sample else text


def read_rows(inquiry: Inquiry, match: Sequence[str]) -> tuple[list[Row], dict[str, list[Device]]]:
    """Returns the rows, and each peer group's devices that are not suspects, fewest gaps first."""
    sweep, store = inquiry.sweep, inquiry.store
    if sweep.error:
        raise InvalidRequestError(f"sweep {sweep.id} was never judged: {sweep.error}")
    names = dict.fromkeys(case.workload for case in inquiry.cases)
    for glob in match:
        if not any(matches_any(name, [glob]) for name in names):
            raise unknown("workload", glob, names)

    findings = list(store.findings.list_findings(sweep.id))
    suspect_records = [each.finding for each in store.suspects.list_suspects()]
    suspect_records += [each for each in findings if each.kind is Kind.SUSPECT_DEVICE]
    suspects = {device: each for each in suspect_records for device in each.devices}
    groups: dict[str, list[Device]] = defaultdict(list)
    for device in inquiry.swept.values():
        groups[device.peer_group].append(device)
    concerning = _by_scope(findings, inquiry.swept)

    rows: dict[tuple[Scope, Check, str], Row] = {}
    gaps: Counter[str] = Counter()
    for case, observations in store.evidence.observations_by_case(sweep.id):
        if match and not matches_any(case.workload, match):
            continue
        together: dict[Lane, list[Observed]] = defaultdict(list)
        for each in observations:
            gaps[each.device] += each.status is not Status.OK
            together[each.check, each.config, inquiry.swept[each.device].peer_group] += [each]
        for (check, config, group), form, observed in _by_form(together):
            scope = (case.suite, case.workload, case.dtype, config, group)
            if (key := (scope, check, form)) not in rows:
                rows[key] = _row(case, check, config, groups[group][0], concerning[scope])
                rows[key].change(variant=form)
            row = rows[key]
            row.change(samples=row.tolerance.samples + 1)
            if trusted := [each for each in observed if each.device not in suspects]:
                _add(row, case, trusted)
            else:
                name = observed[0].device
                row.refuse(f"{name} is a suspect device", fault=True, finding=suspects[name].id)

    peers = {
        group: sorted((d for d in devices if d.id not in suspects), key=lambda d: gaps[d.id])
        for group, devices in groups.items()
    }
    configs, kinds = list(inquiry.configs), list(groups)
    places = {case: place for place, case in enumerate(dict.fromkeys(s[:3] for s, *_ in rows))}

    def order(row: Row) -> tuple[int, ...]:
        own = row.tolerance
        rest = configs.index(own.config), kinds.index(row.peer_group), list(CHECKS).index(own.check)
        return places[row.scope[:3]], *rest

    return sorted(rows.values(), key=order), peers


def _by_form(
    together: Mapping[Lane, list[Observed]],
) -> Iterator[tuple[Lane, str, list[Observed]]]:
    """All batch sizes are one form, and so are the first and the last row."""
    for lane, observed in together.items():
        forms = (form_of(variant.name) for each in observed for variant in each.runs.variants)
        yield from ((lane, form, observed) for form in dict.fromkeys(forms) or [""])


def _by_scope(findings: Iterable[Finding], swept: dict[str, Device]) -> dict[Scope, list[Finding]]:
    concerning: dict[Scope, list[Finding]] = defaultdict(list)
    for each in findings:
        devices = each.devices[:-1] if each.kind is Kind.DEVICE_MISMATCH else each.devices
        for group in {swept[device].peer_group for device in devices if device in swept}:
            concerning[each.suite, each.workload, each.dtype, each.config, group].append(each)
    return concerning


def _is_fault(finding: Finding) -> bool:
    """Waivers are ignored here: a waived fault is still not rounding."""
    # A race is a warning whatever its size, which is measured later. Drift warns within rounding.
    if finding.severity is Severity.WARNING:
        return finding.kind not in (*RACES, Kind.DRIFT)
    return finding.severity is Severity.ERROR


def _row(case: Case, check: Check, config: str, device: Device, findings: list[Finding]) -> Row:
    tolerance = Tolerance(
        suite=case.suite,
        workload=case.workload,
        dtype=case.dtype,
        check=check,
        config=config,
        vendor=device.vendor,
        model=device.model,
        torch=device.torch,
        device_type=device.torch_device.partition(":")[0],
    )
    row = Row(tolerance, device.peer_group, findings)
    if faults := [each for each in findings if _is_fault(each)]:
        fault = next((each for each in faults if each.check is check), faults[0])
        row.refuse(fault.message, fault=True, finding=fault.id)
    return row


def _add(row: Row, case: Case, observed: Sequence[Observed]) -> None:
    gradcheck = row.tolerance.check in GRADCHECKS
    # A kink stops a gradcheck's finite differences, but its backward passes still ran.
    ended_well = (Status.OK, Status.UNSUPPORTED) if gradcheck else (Status.OK,)
    ran = [each for each in observed if each.status in ended_well and each.runs.count]
    if not ran:
        gap = observed[0]
        row.refuse(of_sample(case, f"{gap.status}: {gap.reason}"), status=gap.status)
        return
    if row.tolerance.check in PAIRED:
        _add_form(row, case, ran)
        return
    if not gradcheck and not case.random and any(each.error_units is None for each in ran):
        if undecided := row.finding_on(case, [Kind.INACCURATE]):
            row.refuse(undecided.message, finding=undecided.id)
        row.refuse(of_sample(case, f"{NO_VERDICT} in the sweep"))
        return
    series = Series(case, runs=sum(each.runs.count for each in ran), steady=True)
    if gradcheck:
        series.nondet_tol = max(each.runs.nondet_tol or 0.0 for each in ran)
        series.steady = not series.nondet_tol
    else:
        series.swept = series.bounds = tuple({d: None for each in ran for d in each.runs.kept})
        series.steady = len(series.swept) == 1
        series.by_process = not series.steady and not any(o.runs.differed_in_process for o in ran)
    row.series.append(series)


def _add_form(row: Row, case: Case, ran: Sequence[Observed]) -> None:
    own = row.tolerance
    if case.traits and (op := case.traits.not_unique):
        row.refuse(of_sample(case, several_answers(op)))
    for each in row.findings:
        same = (each.sample, each.check, form_of(each.variant)) == (
            case.sample,
            own.check,
            own.variant,
        )
        if same and each.undecided:
            row.refuse(each.message, finding=each.id)
    runs = reduce(Runs.then, (each.runs for each in ran))
    for variant in (each for each in runs.variants if form_of(each.name) == own.variant):
        series = Series(case, runs.count, not variant.results[1:])
        series.swept = series.bounds = variant.results
        series.variant, series.plain = variant.name, (variant.plain,)
        series.by_process = not series.steady and not runs.differed_in_process
        row.series.append(series)


def several_answers(op: str) -> str:
    return f"{op} has several right answers, so test its invariants and not its elements"
