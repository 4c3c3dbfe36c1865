"""The dashboards' queries, against a real Prometheus that scrapes a daemon."""

import re
import threading
import time
from contextlib import contextmanager

import pytest
from prometheus_client import CollectorRegistry, Gauge

from samebits import Status
from samebits._address import Address
from samebits_daemon.server.web.web_server import WebServer
from samebits_daemon.store import Store
from tests.server.daemon import eventually, in_process
from tests.server.dashboards import (
    BAD,
    BOARDS,
    CHOSEN,
    CPU,
    DEAD,
    ENDED,
    GONE,
    ODD,
    ONE,
    PANELS,
    TWO,
    seed,
)
from tests.server.prometheus import scraping

# For each panel, each query's values by the values of their labels, in the order of their names.
EXPECTED = {
    ("fleet", "Daemon"): [{(): 1}],
    ("fleet", "Suspect devices"): [{(): 1}],
    ("fleet", "New errors"): [{(): 2}],
    ("fleet", "Stale or failed schedules"): [{(): 1}],
    ("fleet", "Absent devices"): [{(): 1}],
    ("fleet", "Devices with a peer"): [{(): 3 / 6}],
    ("fleet", "Last complete"): [{"nightly": ENDED, "adhoc": ENDED}],
    ("fleet", "Pace"): [{"nightly": 0, "broken": 1}],
    ("fleet", "Last attempt"): [{"nightly": 0, "broken": 1, "adhoc": 0}],
    ("fleet", "Schedules"): [
        {"nightly": 90, "adhoc": 90},
        {"nightly": 1600 / 30, "adhoc": 100},
        {"nightly": 1, "adhoc": 0},
        {"nightly": 2, "adhoc": 1},
    ],
    ("fleet", "Devices"): [
        {
            (ONE, "a", "H100"): 0,
            (TWO, "a", "H100"): 0,
            (CPU, "a", "Xeon"): 1,
            (DEAD, "b", "MI300X"): 2,
            (GONE, "c", "Max 1550"): 3,
            (BAD, "b", "H100"): 4,
        }
    ],
    ("fleet", "Hardware and software"): [
        {
            ("580", "H100", "2.13.0+cpu", "nvidia"): 3,
            ("Xeon", "2.13.0+cpu", "cpu"): 1,
            ("MI300X", "2.13.0+cpu", "amd"): 1,
            ("Max 1550", "2.13.0+cpu", "intel"): 1,
        }
    ],
    ("fleet", "Findings"): [{"error": 3, "warning": 1, "info": 0}],
    ("fleet", "Observations that were not ok"): [
        {"refused": 10, "crashed": 4, "unsupported": 0, "error": 0, "timeout": 0, "lost": 0}
    ],
    # The config that ran nothing has no errors to show, not 0.
    ("divergence", "Configs"): [
        {"default": 80, ODD: 80, "refusing": 0},
        {"default": 1, ODD: 2},
        {"default": 1, ODD: 0},
        {"default": 1, ODD: 1},
        {"default": 3, ODD: 2},
    ],
    ("divergence", "Divergence by config and vendor"): [
        {
            ("default", "cpu"): 0,
            ("default", "nvidia"): 0.5,
            (ODD, "cpu"): 0,
            (ODD, "nvidia"): 1 / 6,
        },
        {("default", "nvidia"): 1, (ODD, "nvidia"): 3 / 5},
    ],
    ("divergence", "Did any runs differ?"): [{"default": 1, ODD: 1}],
    ("divergence", "Runs that differ: $config"): [{"cpu": 0, "nvidia": 1 / 6}],
    ("divergence", "Devices that differ: $config"): [{"nvidia": 3 / 5}],
    ("divergence", "Observations: $config"): [dict.fromkeys(Status, 0) | {"ok": 8, "crashed": 2}],
    ("divergence", "Largest errors: $config"): [
        {("float32", "cpu"): 3, ("float32", "nvidia"): 6},
    ],
    ("divergence", "nondet_tol: $config"): [{("float32", "nvidia"): 0.5}],
    ("divergence", "Findings: $config"): [
        {("nondeterministic", "error"): 1, ("inaccurate", "error"): 1},
        {("nondeterministic", "error"): 1, ("inaccurate", "error"): 0},
    ],
    ("divergence", "Flags: $config"): [{(ODD, "true", "1"): 1}],
    ("device", "Standing"): [{BAD: 4}],
    ("device", "Errors"): [{(): 1}],
    ("device", "Peers"): [{(): 2}],
    ("device", "Last examined"): [{(): ENDED}],
    ("device", "Description"): [
        {("GPU-3", "580", "b", "H100", "0000:3b:00.0", "2.13.0+cpu", "nvidia"): 1}
    ],
    ("device", "Standing over time"): [{BAD: 4}],
    ("device", "Findings"): [{"error": 1, "warning": 1, "info": 0}],
    ("device", "Observations"): [{"ok": 4, "refused": 2}],
    ("device", "Its peer group"): [{ONE: 0, TWO: 0, BAD: 4}],
    ("device", "Temperature"): [{(BAD, "nvidia"): 83}],
    ("device", "Uncorrectable errors"): [{(BAD, "nvidia"): 3}],
}


def interpolated(query, chosen):
    """As Grafana's `doublequote` format does it. A variable in any other format is a failure."""
    assert "$" not in re.sub(r"\$\{\w+:doublequote\}", "", query)

    def quoted(match):
        return '"' + chosen[match[1]].replace('"', '\\"') + '"'

    return re.sub(r"\$\{(\w+):doublequote\}", quoted, query)


def shown(prometheus, panel, **chosen):
    def key(labels):
        own = [v for k, v in sorted(labels.items()) if k not in ("__name__", "job", "instance")]
        return own[0] if len(own) == 1 else tuple(own)

    def values(target):
        query = interpolated(target["expr"], CHOSEN | chosen)
        if target["instant"]:
            return {key(labels): number for labels, number in prometheus(query)}
        now = int(time.time()) + 1
        found = prometheus.api("query_range", query=query, start=now - 60, end=now, step=1)
        last = [(one["metric"], *one["values"][-1]) for one in found["result"]]
        return {key(labels): float(number) for labels, moment, number in last if moment == now}

    return [values(target) for target in panel["targets"]]


@contextmanager
def nvidias_exporter(store):
    registry = CollectorRegistry()
    for name, base in (("GPU_TEMP", 80), ("UNCORRECTABLE_REMAPPED_ROWS", 0)):
        gauge = Gauge(f"DCGM_FI_DEV_{name}", "A stand-in.", ["UUID", "device"], registry=registry)
        for number in (1, 2, 3):
            gauge.labels(f"GPU-{number}", f"nvidia{number}").set(base + number)
    with WebServer(Address("127.0.0.1", 0), store, collectors=[registry]) as web:
        threading.Thread(target=web.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"127.0.0.1:{web.server_address[1]}"
        finally:
            web.shutdown()


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    """Prometheus once the fleet has been swept, and what the panels showed before that."""
    folder = tmp_path_factory.mktemp("monitored")
    yearly = {"cron": "0 0 1 1 *", "suites": ["quick"]}
    schedules = [{"name": "nightly"} | yearly, {"name": "broken"} | yearly]
    with (
        Store(folder / "state") as store,
        in_process(store, schedules=schedules) as daemon,
        nvidias_exporter(store) as exporter,
        scraping(daemon.http, folder, dcgm=exporter) as prometheus,
    ):

        def between_gaps():
            found = {name: shown(prometheus, panel) for name, panel in PANELS.items()}
            return prometheus('min_over_time(up{job="samebits"}[5s]) == 1') and found

        before = eventually(between_gaps)
        seed(store)
        yield prometheus, before


@pytest.fixture
def prometheus(monitored):
    return monitored[0]


def settles_on(expected, read):
    """Prometheus lags the daemon, and on a loaded machine a scrape may time out."""
    deadline = time.monotonic() + 30
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert found == expected


def test_every_panel_has_an_expectation():
    assert sorted(BOARDS) == ["device", "divergence", "fleet"]
    assert len(PANELS) == sum(len(board["panels"]) for board in BOARDS.values())
    assert PANELS.keys() == EXPECTED.keys()


@pytest.mark.parametrize("name", PANELS, ids=": ".join)
def test_a_panel_shows_the_fleet(prometheus, name):
    expected = [pytest.approx(each, rel=1e-13) for each in EXPECTED[name]]
    settles_on(expected, lambda: shown(prometheus, PANELS[name]))


def test_the_variables_offer_what_there_is(prometheus):
    def offered():
        found = {}
        for variable in (v for board in BOARDS.values() for v in board["templating"]["list"]):
            if variable["type"] == "query":
                query = interpolated(variable["query"], CHOSEN)
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
                values = prometheus.api(f"label/{label}/values", **{"match[]": series})
                found[variable["name"]] = set(values)
        return found

    expected = {
        "schedule": {"nightly", "adhoc"},
        "config": {"default", ODD, "refusing"},
        "device": {CPU, ONE, TWO, BAD, DEAD, GONE},
    }
    settles_on(expected, offered)


def test_before_any_sweep_only_the_daemon_and_its_deadlines_have_data(monitored):
    with_data = {name: found for name, found in monitored[1].items() if any(found)}
    assert with_data == {
        ("fleet", "Daemon"): [{(): 1}],
        ("fleet", "Pace"): [{"nightly": 0, "broken": 0}],
    }


@pytest.mark.parametrize(
    ("chosen", "standing", "errors"),
    [(TWO, 0, {(): 1}), (CPU, 1, {(): 1}), (DEAD, 2, {}), (GONE, 3, {})],
)
def test_a_device_that_was_not_compared_does_not_pass(prometheus, chosen, standing, errors):
    def figures():
        panels = (PANELS["device", title] for title in ("Standing", "Errors"))
        return [shown(prometheus, panel, device=chosen) for panel in panels]

    settles_on([[{chosen: standing}], [errors]], figures)


def test_the_alerts_fire_on_the_daemons_own_series(prometheus):
    def firing():
        about = ("device", "hostname", "config", "schedule")
        return {
            (a["alertname"], next(filter(None, map(a.get, about)))) for a in prometheus.alerts()
        }

    # The known error and the adhoc one are silent, and the two other new ones alert once each.
    expected = {
        ("SamebitsSuspectDevice", BAD),
        ("SamebitsDeterminismBroken", ODD),
        ("SamebitsCoverageLost", "nightly"),
        ("SamebitsDeviceAbsent", "c"),
        ("SamebitsSweepProblems", "nightly"),
    }
    settles_on(expected, firing)

    def pending():
        found = prometheus('ALERTS{alertstate="pending"}')
        return {(labels["alertname"], labels.get("schedule")) for labels, _ in found}

    settles_on({("SamebitsSweepFailed", "broken"), ("SamebitsSweepStale", "broken")}, pending)
    rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
