import math
from datetime import timedelta
from urllib.error import HTTPError

import pytest

from samebits import (
    ConfigSummary,
    Coverage,
    Divergence,
    FindingCount,
    Kind,
    Severity,
    State,
    Status,
    UnavailableError,
)
from tests.server.daemon import fetch, in_process, series, value
from tests.server.prometheus import SCRAPE_CONFIG, promtool
from tests.server.seed import add_sweep
from tests.store.examples import NOON, device

AWKWARD = 'a "b" \\n <i>é</i>\n} 1 # {'
CARD = device(
    "GPU-1", node="n", vendor="nvidia", model=AWKWARD, uuid="GPU-1", serial="7", driver="5"
)
DEFAULT = ConfigSummary(
    name="default",
    coverage=Coverage(planned=9, ok=8, crashed=1),
    findings=(FindingCount(kind=Kind.NONDETERMINISTIC, severity=Severity.WARNING, count=2),),
    divergence=(
        Divergence(vendor="cpu", runs_compared=4, nondet_tol={"float32": 1e-5}),
        Divergence(
            vendor="nvidia",
            runs_compared=4,
            runs_differed=1,
            devices_compared=2,
            devices_differed=1,
            max_error_units={"float32": 16.5, "float16": math.inf},
        ),
    ),
)
NAMED = ConfigSummary(name=AWKWARD, flags={"deterministic": True, "threads": 1})


def finished(store, id, minute, state=State.COMPLETE, configs=(DEFAULT,), devices=(), **fields):
    end = NOON + timedelta(minutes=minute)
    times = {"started_at": end - timedelta(seconds=minute), "finished_at": end}
    add_sweep(store, id, devices, state, configs=configs, **times, **fields)
    return end.timestamp()


@pytest.fixture
def daemon(store):
    with in_process(store) as daemon:
        yield daemon


@pytest.fixture
def text(store, daemon):
    finished(store, "s", 30, configs=(DEFAULT, NAMED), devices=[device(), CARD])
    return daemon.scrape()


def test_an_empty_store_has_no_series(daemon):
    assert all(line.startswith("# ") for line in daemon.scrape().splitlines())


def test_each_metric_has_its_labels(text):
    by_vendor = {"schedule", "config", "vendor"}
    expected = {
        "run_divergence_ratio": by_vendor,
        "device_divergence_ratio": by_vendor,
        "max_error_units": by_vendor | {"dtype"},
        "nondet_tol": by_vendor | {"dtype"},
        "findings": {"schedule", "config", "kind", "severity"},
        "observations": {"schedule", "config", "status"},
        "config_info": {"config", "deterministic", "threads"},
        "device_info": {"device", "hostname", "device_uuid", "vendor", "model"}
        | {"serial_number", "pci_address", "driver", "torch", "interpreter", "partition"},
        "sweep_last_success_timestamp_seconds": {"schedule"},
        "sweep_duration_seconds": {"schedule"},
    }
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert names == [f"samebits_{name}" for name in expected]
    for name, labels in expected.items():
        assert {label for found, _ in series(text, name) for label in found} == labels


def test_divergence_is_by_config_and_vendor(text):
    assert value(text, "run_divergence_ratio", vendor="cpu", schedule="adhoc") == 0
    assert value(text, "run_divergence_ratio", vendor="nvidia", config="default") == 0.25
    assert value(text, "device_divergence_ratio", vendor="nvidia") == 0.5
    assert value(text, "max_error_units", dtype="float32") == 16.5
    assert value(text, "max_error_units", dtype="float16") == math.inf
    assert value(text, "nondet_tol", vendor="cpu", dtype="float32") == 1e-5


def test_a_ratio_is_absent_where_nothing_was_compared(text):
    assert series(text, "device_divergence_ratio", vendor="cpu") == []
    assert series(text, "run_divergence_ratio", config=AWKWARD) == []


def test_counts_include_their_zeros(text):
    findings = series(text, "findings", config="default")
    assert len(findings) == len(Kind) * len(Severity)
    assert [(of["kind"], of["severity"], count) for of, count in findings if count] == [
        ("nondeterministic", "warning", 2)
    ]
    counts = {of["status"]: count for of, count in series(text, "observations", config="default")}
    assert counts == dict.fromkeys(Status, 0) | {"ok": 8, "crashed": 1}


def test_labels_keep_quotes_and_markup_as_text(text):
    assert value(text, "config_info", config=AWKWARD, deterministic="true", threads="1") == 1
    assert value(text, "device_info", model=AWKWARD, hostname="n", device_uuid="GPU-1") == 1


def test_promtool_finds_nothing_wrong(text):
    assert promtool("check", "metrics", input=text) == (0, "")
    status, said = promtool("check", "config", SCRAPE_CONFIG)
    assert status == 0, said


def test_only_a_complete_or_partial_sweep_replaces_the_last(store, daemon):
    success = finished(store, "first", 1, devices=[CARD])
    before = daemon.scrape()
    for minute, state in enumerate([State.CANCELLED, State.FAILED, State.REJECTED], 2):
        finished(store, state.value, minute, state, configs=(NAMED,))
    add_sweep(store, "running", state=State.RUNNING, configs=(NAMED,))
    assert daemon.scrape() == before

    finished(store, "partial", 9, State.PARTIAL, configs=(NAMED,), devices=[device()])
    after = daemon.scrape()
    assert value(after, "sweep_duration_seconds") == 9
    assert value(after, "sweep_last_success_timestamp_seconds") == success
    assert 'config="default"' not in after
    assert "GPU-1" not in after


def test_schedules_that_share_a_device_or_config_describe_it_once(store, daemon):
    for minute, schedule in ((2, "hourly"), (1, "nightly")):
        config = ConfigSummary(name="mine", flags={"threads": minute})
        devices = [device(torch=f"2.{minute}")]
        finished(store, schedule, minute, configs=(config,), devices=devices, schedule=schedule)
    text = daemon.scrape()
    assert [labels["torch"] for labels, _ in series(text, "device_info")] == ["2.2"]
    assert series(text, "config_info") == [({"config": "mine", "threads": "2"}, 1)]
    assert value(text, "sweep_duration_seconds", schedule="nightly") == 1


def test_a_store_in_trouble_fails_the_scrape(store, daemon, monkeypatch):
    def away(states):
        raise UnavailableError("disk I/O error")

    monkeypatch.setattr(store, "newest_sweeps", away)
    with pytest.raises(HTTPError, match="503"):
        daemon.scrape()


def test_other_paths_are_not_found(daemon):
    with pytest.raises(HTTPError, match="404"):
        fetch(f"http://{daemon.http}/")
