"""Sweeps a healthy node, and keeps the results that every run on every like device gave."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Check, Device, Kind, Observation, State, Status, Sweep, SweepRequest
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.dispatch.node.unseen_cards import installed_cards
from samebits_daemon.gate.devices import cards_or_cpu
from samebits_daemon.gate.golden import Expected, Golden, GoldenFolder, GoldenSuite
from samebits_daemon.judge.peers import against_autotuning
from samebits_daemon.model.busy_cards import in_use
from samebits_daemon.model.cases import Case, Reduction
from samebits_daemon.model.configs import Config, parse_config
from samebits_daemon.model.gaps import BROKEN
from samebits_daemon.model.names import listed
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import now, submit
from samebits_daemon.sweep.planning.captures import captured_configs
from samebits_daemon.sweep.planning.requests import make_plan

DEFAULT_SUITES = ("card", "quick")
CHECKS = (Check.FORWARD, Check.BACKWARD)


class UnhealthyError(Exception):
    """The node showed a fault, so its results must not become the standard for others."""


@dataclass
class Recorded:
    """What was recorded for one kind of device."""

    devices: tuple[str, ...]
    model: str
    cards: int = 0  # on the node's PCI bus, of any kind
    file: str = ""
    results: int = 0
    seconds: float = 0.0  # that a check will compute for, without starting processes
    left_out: dict[str, list[str]] = field(default_factory=dict)  # workloads, by the reason


def record(
    folder: GoldenFolder, request: SweepRequest, on_change: Callable[[Sweep], None]
) -> list[Recorded]:
    """Nothing is written unless the whole node could be recorded."""
    with (
        tempfile.TemporaryDirectory(prefix="samebits-") as home,
        Store(Path(home)) as store,
        closing(LocalFleet(store.tensors)) as fleet,
    ):
        plan = _plan(request, store)
        inventory = fleet.discover()
        devices, unreached = cards_or_cpu(inventory, request.devices)
        if problems := [*unreached, *(f"{in_use(each)}." for each in devices if each.used_by)]:
            raise UnavailableError(f"nothing was recorded. {' '.join(problems)}")
        plan = replace(plan, request=replace(plan.request, devices=tuple(d.id for d in devices)))
        sweep = run_sweep(store, fleet, submit(store, plan).id, on_change=on_change)
        _require_healthy(store, sweep)

        kinds = [
            _kind(store, sweep.id, plan, [each for each in devices if each.peer_group == group])
            for group in dict.fromkeys(device.peer_group for device in devices)
        ]
        for golden, recorded in kinds:
            if earlier := _earlier(folder, golden):
                _require_agreement(folder, golden, earlier, recorded)
                golden.card_counts = tuple(sorted({*golden.card_counts, *earlier.card_counts}))
        for golden, recorded in kinds:
            try:
                recorded.file = str(folder.write(golden, store.tensors))
            except OSError as error:
                raise UnavailableError(f"cannot write {folder.path}: {error.strerror}") from None
        return [recorded for _, recorded in kinds]


def _plan(request: SweepRequest, store: Store) -> Plan:
    request = replace(
        request, suites=request.suites or DEFAULT_SUITES, checks=request.checks or CHECKS
    )
    plan = make_plan(request, store)
    for suite in plan.suites:
        if suite.may_change:
            raise InvalidRequestError(
                f"{suite.path} runs code from outside torch, and a golden folder holds only data. "
                "Use a built-in suite, or a capture of torch's own ops from `samebits capture`"
            )
    # Every difference must be a fault, so no race is allowed.
    strict = {"deterministic": True, "warn_only": False}
    configs = [Config(each.name, each.flags | strict) for each in captured_configs(plan.suites)]
    if not all(suite.is_capture for suite in plan.suites):
        configs.insert(0, parse_config("deterministic"))
    names = tuple(config.name for config in configs)
    return replace(plan, configs=tuple(configs), request=replace(plan.request, configs=names))


def _require_healthy(store: Store, sweep: Sweep) -> None:
    if sweep.state is State.REJECTED:
        raise InvalidRequestError(sweep.error)
    if sweep.state not in (State.COMPLETE, State.PARTIAL):
        raise UnavailableError(f"nothing was recorded: {sweep.error or sweep.state}")
    report = store.get_report(sweep.id)
    cases = store.cases.get_cases(sweep.id)
    exact = {(c.suite, c.workload) for c in cases if c.reduction is Reduction.ERROR_COUNT}
    for found in report.findings:
        is_wrong = found.kind is Kind.INACCURATE and (found.suite, found.workload) in exact
        if (is_wrong and not found.undecided) or found.kind is Kind.SUSPECT_DEVICE:
            raise UnhealthyError(found.message)
    for each in store.observations.list_observations(sweep.id):
        if each.status in BROKEN:
            raise UnavailableError(
                f"nothing was recorded, since {each.workload} ({each.check}, {each.dtype}) did not "
                f"finish on {each.device}: {each.reason}. If the device is not to blame, choose "
                "other workloads with --match"
            )


def _kind(
    store: Store, sweep_id: str, plan: Plan, peers: Sequence[Device]
) -> tuple[Golden, Recorded]:
    recorded = Recorded(tuple(each.id for each in peers), peers[0].model, installed_cards())
    cases = {(c.suite, c.workload, c.sample, c.dtype): c for c in store.cases.get_cases(sweep_id)}
    alike: dict[tuple[str, Check, str], tuple[Case, list[Observation]]] = {}
    for each in store.observations.list_observations(sweep_id):
        if each.device in recorded.devices:
            case = cases[each.suite, each.workload, each.sample, each.dtype]
            alike.setdefault((case.id, each.check, each.config), (case, []))[1].append(each)

    results, kept = [], {}
    for (_, check, config), (case, observations) in alike.items():
        if why := next(_reasons_to_leave_out(case, observations, peers[0]), ""):
            if case.workload not in recorded.left_out.setdefault(why, []):
                recorded.left_out[why].append(case.workload)
            continue
        if len({each.digests for each in observations}) > 1:
            raise UnhealthyError(
                f"{listed(recorded.devices, 8)} are alike, but do not agree on {case.workload} "
                f"({check}, {case.dtype}). `samebits run` may show which one is wrong."
            )
        seconds = round(max(each.seconds / each.runs for each in observations), 4)
        digest, kept[case.id] = observations[0].digests[0], case
        results.append(
            Expected(case=case.id, check=check, config=config, digest=digest, seconds=seconds)
        )
    if not results:
        why = "; ".join(f"{listed(names)}: {why}" for why, names in recorded.left_out.items())
        raise UnavailableError(f"nothing was recorded: no case suits {peers[0].id} ({why})")
    # A fault that shows in every case is then found at once.
    results.sort(key=lambda each: each.seconds)
    recorded.results, recorded.seconds = len(results), sum(each.seconds for each in results)
    suites = [
        GoldenSuite(name=suite.name, version=suite.digest, index=suite.source.decode())
        for suite in plan.suites
    ]
    golden = Golden(
        recorded_at=now(),
        device=peers[0],
        card_counts=(recorded.cards,),
        suites=tuple(suites),
        configs={config.name: config.flags for config in plan.configs},
        cases=kept,
        results=tuple(results),
    )
    return golden, recorded


def _reasons_to_leave_out(
    case: Case, observations: Sequence[Observation], device: Device
) -> Iterator[str]:
    for each in observations:
        if each.status is Status.REFUSED:
            yield "no deterministic kernel"
        elif each.status is not Status.OK:
            yield "not supported by the device"
        elif len(each.digests) > 1:
            yield f"runs differed on {each.device}"
        elif against_autotuning(case, each.flags, device):
            yield "kernels are chosen by timing"


def _earlier(folder: GoldenFolder, golden: Golden) -> Golden | None:
    try:
        return folder.read(golden.device)
    except InvalidRequestError:  # damaged, or for older suites: recording again is the remedy
        return None


def _require_agreement(
    folder: GoldenFolder, golden: Golden, earlier: Golden, recorded: Recorded
) -> None:
    """Recording again on a faulty node must not replace right results with wrong ones."""
    digests = {
        (each.case, each.check, each.config): each.digest
        for each in earlier.results
        if earlier.configs[each.config] == golden.configs.get(each.config)
    }
    for each in golden.results:
        if digests.get((each.case, each.check, each.config), each.digest) != each.digest:
            raise UnhealthyError(
                f"{listed(recorded.devices)} and {earlier.device.id}, which was recorded earlier, "
                f"do not agree on {golden.label(each)}. If the earlier results are the wrong ones, "
                f"delete {folder.file_for(golden.device)}."
            )
