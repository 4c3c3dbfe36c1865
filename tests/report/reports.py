"""Reports of every size, from one CPU to a fleet in trouble."""

import io
from collections import Counter
from datetime import timedelta

from rich.console import Console

from samebits import Check, Kind, Observation, Report, Severity, State, Status, SweepRequest
from samebits.records import ConfigSummary, Coverage, Divergence, FindingCount
from tests.store.examples import NOON, device, finding, sweep


def console(width=80, **options):
    return Console(file=io.StringIO(), width=width, **{"force_terminal": False} | options)


def gap(status=Status.CRASHED, reason="SIGSEGV", workload="matmul"):
    where = {"check": Check.FORWARD, "config": "default", "device": "a/cpu", "dtype": "float32"}
    return Observation(suite="quick", workload=workload, status=status, reason=reason, **where)


def report(findings=(), gaps=(), devices=None, configs=("default",), ok=200, **fields):
    devices = devices or [device()]
    statuses = Counter(str(one.status) for one in gaps)
    coverage = Coverage(workloads=34, cases=96, planned=ok + len(gaps), ok=ok, **statuses)
    counts = Counter((one.kind, one.severity) for one in findings)
    summary = {
        "coverage": coverage,
        "findings": tuple(
            FindingCount(kind=k, severity=s, count=n) for (k, s), n in counts.items()
        ),
        "divergence": (
            Divergence(vendor="cpu", runs_compared=ok, runs_differed=ok // 50),
            Divergence(vendor="amd", devices_compared=ok // 2, devices_differed=ok // 5),
        ),
    }
    usual = {
        "id": "3f9a1c27",
        "state": State.COMPLETE,
        "request": SweepRequest(suites=("quick",)),
        "started_at": NOON,
        "finished_at": NOON + timedelta(seconds=41),
        "reference_device": devices[0].id,
        "coverage": coverage,
        "configs": tuple(ConfigSummary(name=name, **summary) for name in configs),
    }
    return Report(
        sweep=sweep(**usual | fields),
        devices=tuple(devices),
        gaps=tuple(gaps),
        findings=tuple(sorted(findings, key=lambda one: -one.severity.rank)),
    )


def crowd(size, text="some words", ok=2_000_000, **fields):
    """So many of everything, each named with this text."""
    names = [f"{text} {number}" for number in range(size)]
    return report(
        findings=[
            finding(
                name,
                workload=name,
                message=f"message {name}.",
                kind=list(Kind)[number // 3 % len(Kind)],
                severity=list(Severity)[number % 3],
            )
            for number, name in enumerate(names)
        ],
        gaps=[
            gap(list(Status)[1 + n % 6], f"reason {name}.", name) for n, name in enumerate(names)
        ],
        devices=[device(f"{name}/cpu", model=name) for name in names],
        configs=names,
        problems=tuple(f"problem {name}." for name in names),
        notes=tuple(f"note {name}." for name in names),
        request=SweepRequest(suites=tuple(names)),
        ok=ok,
        **fields,
    )
