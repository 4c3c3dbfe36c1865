"""The shipped dashboards, and a fleet that gives each of their panels something to show."""

import itertools
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from samebits import ConfigSummary, Kind, Severity, State, Status
from samebits_daemon.model.evidence import Runs
from tests.server.prometheus import SHIPPED
from tests.server.seed import add_results, add_sweep
from tests.store.examples import case, device, digest, finding, observed, sweep

GRAFANA = SHIPPED.with_name("grafana")
BOARDS = {path.stem: json.loads(path.read_text()) for path in GRAFANA.glob("dashboards/*.json")}
PANELS = {(name, each["title"]): each for name in sorted(BOARDS) for each in BOARDS[name]["panels"]}

# Read as patterns, these would match the wrong series. Left unescaped, they would be no PromQL.
ODD = "deterministic,threads=1|default"
BAD = """nvidia:b/0000:3b:00.0@it's "new".*|cpu:a"""
CPU, ONE, TWO, DEAD, GONE = "cpu:a", "nvidia:GPU-1", "nvidia:GPU-2", "amd:GPU-9", "intel:c/0"
CHOSEN = {"schedule": "nightly", "config": ODD, "device": BAD}
END = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=5)
ENDED = END.timestamp() * 1000


def seed(store):
    """Six devices, five of which ran two cases under three configs. One config refused both."""
    h100 = {"vendor": "nvidia", "model": "H100", "driver": "580", "peer_group": "h100"}
    devices = [
        device(CPU, node="a", peer_group="xeon"),
        device(ONE, node="a", uuid="GPU-1", **h100),
        device(TWO, node="a", uuid="GPU-2", **h100),
        device(BAD, node="b", uuid="GPU-3", pci_address="0000:3b:00.0", **h100),
        device(DEAD, node="b", vendor="amd", model="MI300X", peer_group="mi300"),
    ]
    matmul, scatter = case("matmul"), case("scatter")
    results = {  # a letter for each distinct result, by device
        (matmul, "default"): ["a", "b", "b", "c"],
        (scatter, "default"): ["d", "ef", "eg", "eh"],
        (matmul, ODD): ["a", "b", "b", "b"],
        (scatter, ODD): ["d", "de", "d", "d"],
    }
    seen = {matmul: [], scatter: []}
    for (one, config), letters in results.items():
        for each, own in zip(devices, letters, strict=False):
            digests = tuple(map(digest, own))
            runs = Runs(count=6, digests=digests, kept=digests, nondet_tol=0.5 if own[1:] else None)
            place = {"config": config, "device": each.id}
            seen[one].append(observed(one, runs=runs, error_units=3.0 * len(own), **place))
        seen[one].append(observed(one, config=config, device=DEAD, status=Status.CRASHED))
    for one, each in itertools.product(seen, devices):
        seen[one].append(observed(one, config="refusing", device=each.id, status=Status.REFUSED))

    error = {"severity": Severity.ERROR, "new": True}
    findings = [
        finding("1", kind=Kind.SUSPECT_DEVICE, devices=(BAD,), **error),
        finding("2", workload="scatter", config=ODD, devices=(ONE,), **error),
        finding("3", workload="scatter", devices=(BAD,)),
        finding("4", kind=Kind.INACCURATE, severity=Severity.ERROR, config=ODD, devices=(TWO,)),
    ]
    flags = {"default": {}, ODD: {"deterministic": True, "threads": 1}, "refusing": {}}
    nightly = sweep(
        "nightly",
        State.COMPLETE,
        schedule="nightly",
        created_at=END - timedelta(seconds=100),
        started_at=END - timedelta(seconds=90),
        finished_at=END,
        configs=tuple(ConfigSummary(name=name, flags=own) for name, own in flags.items()),
        absent=(device(GONE, node="c", vendor="intel", model="Max 1550"),),
        problems=("Expected and absent: intel:c/0.", f"No observation was ok on {DEAD}."),
    )
    add_results(store, nightly, devices, seen, findings)
    long_ago = {"created_at": END - timedelta(days=800), "finished_at": END - timedelta(days=800)}
    add_sweep(store, "broken", state=State.REJECTED, schedule="broken", **long_ago)
    # Someone's experiment, all of whose findings are new errors.
    adhoc = replace(nightly, id="adhoc", schedule="adhoc", configs=(ConfigSummary(name="mine"),))
    wrong = finding("5", kind=Kind.INACCURATE, config="mine", devices=(CPU,), **error)
    ran = {matmul: [observed(matmul, config="mine", device=CPU)]}
    add_results(store, replace(adhoc, absent=(), problems=()), devices[:1], ran, [wrong])
