"""The metrics of one sweep, by config."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from samebits.records import ConfigSummary, Kind, Severity, Status, Sweep
from samebits_daemon.model.flags.values import spell
from samebits_daemon.server.metrics.gauges import Gauges

_Counts = Mapping[tuple[str, Kind, Severity], int]  # by config, kind and severity


def add_configs(gauges: Gauges, oldest_first: Sequence[Sweep]) -> None:
    configs = {config.name: config for sweep in oldest_first for config in sweep.configs}
    for config in configs.values():
        flags = {name: spell(value) for name, value in config.flags.items()}
        gauges.add("config_info", 1, config=config.name, **flags)


def add_sweep(gauges: Gauges, sweep: Sweep) -> None:
    if sweep.started_at is not None and sweep.finished_at is not None:
        seconds = (sweep.finished_at - sweep.started_at).total_seconds()
        gauges.add("sweep_duration_seconds", seconds, schedule=sweep.schedule)
    # One problem lists the absent devices, which have their own metric and alert.
    problems = max(len(sweep.problems) - bool(sweep.absent), 0)
    gauges.add("sweep_problems", problems, schedule=sweep.schedule)
    gauges.add("sweep_left_out_cases", sweep.coverage.left_out, schedule=sweep.schedule)
    if sweep.soak:
        clean, repeats = sum(d.clean for d in sweep.soak), sum(d.repeats for d in sweep.soak)
        gauges.add("soak_repeats", clean, schedule=sweep.schedule, clean="true")
        gauges.add("soak_repeats", repeats - clean, schedule=sweep.schedule, clean="false")
    found = {
        (config.name, each.kind, each.severity): each.count
        for config in sweep.configs
        for each in config.findings
    }
    _add_findings(gauges, "findings", sweep, found)
    for config in sweep.configs:
        labels = {"schedule": sweep.schedule, "config": config.name}
        for status in Status:
            count = getattr(config.coverage, status)
            gauges.add("observations", count, **labels, status=status.value)
        _add_divergence(gauges, config, labels)


def add_new_findings(
    gauges: Gauges, sweep: Sweep, new: _Counts, between_peers: Counter[Severity]
) -> None:
    _add_findings(gauges, "new_findings", sweep, new)
    for severity in Severity:
        count = between_peers[severity]
        gauges.add("new_peer_mismatches", count, schedule=sweep.schedule, severity=severity.value)


def _add_findings(gauges: Gauges, name: str, sweep: Sweep, counts: _Counts) -> None:
    """Zeros are included, since Prometheus cannot see an absent series rise."""
    for config, kind, severity in product(sweep.configs, Kind, Severity):
        labels = {"config": config.name, "kind": kind.value, "severity": severity.value}
        count = counts.get((config.name, kind, severity), 0)
        gauges.add(name, count, schedule=sweep.schedule, **labels)


def _add_divergence(gauges: Gauges, config: ConfigSummary, of_config: dict[str, str]) -> None:
    # Where nothing was compared, a value would claim agreement.
    groups = [group.devices for group in config.agreement if group.compared]
    if sum(map(len, groups)) > 1:
        gauges.add("agreement_groups", len(groups), **of_config)
    for seen in config.divergence:
        labels = of_config | {"vendor": seen.vendor}
        if seen.runs_compared:
            gauges.add("run_divergence_ratio", seen.runs_differed / seen.runs_compared, **labels)
        if seen.devices_compared:
            ratio = seen.devices_differed / seen.devices_compared
            gauges.add("device_divergence_ratio", ratio, **labels)
        for dtype, units in seen.max_error_units.items():
            gauges.add("max_error_units", units, **labels, dtype=dtype)
        for dtype, tolerance in seen.nondet_tol.items():
            gauges.add("nondet_tol", tolerance, **labels, dtype=dtype)
