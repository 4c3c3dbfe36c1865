import math
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.error import HTTPError

import pytest
from prometheus_client import generate_latest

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
from samebits.records import Agreement, Schedule, Soak
from samebits_daemon.server.metrics import collector
from samebits_daemon.server.metrics.collector import StoreCollector
from samebits_daemon.server.metrics.gauges import Gauges
from tests.server.daemon import eventually, in_process, series, value
from tests.server.prometheus import promtool
from tests.server.seed import add_results, add_sweep
from tests.store.examples import NOON, case, device, finding, observed, sweep

AWKWARD = 'a "b" \\n <i>é</i>\n} 1 # {'
CARD = device(
    "GPU-1",
    node="n",
    vendor="nvidia",
    model=AWKWARD,
    uuid="GPU-1",
    serial="7",
    driver="5",
    pci_address="0000:3b:00.0",
    partition="1g.10gb",
    interpreter="next",
    peer_group="g",
)
PEERS = [device(f"{node}/cpu", peer_group="p") for node in "abc"]
MATMUL = case()
SUSPECT_FINDING = finding(
    "f", kind=Kind.SUSPECT_DEVICE, severity=Severity.ERROR, devices=("c/cpu",)
)
DAY = timedelta(days=1)
DEFAULT = ConfigSummary(
    name="default",
    coverage=Coverage(planned=9, ok=8, crashed=1),
    findings=(FindingCount(kind=Kind.NONDETERMINISTIC, severity=Severity.WARNING, count=2),),
    agreement=tuple(Agreement(devices=(id,), compared=n) for n, id in enumerate("abc")),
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


def swept(store, id, minute, devices, findings=(), crashed=(), **fields):
    """One observation on each device."""
    end = NOON + timedelta(minutes=minute)
    record = sweep(id, State.COMPLETE, finished_at=end, configs=(DEFAULT,), **fields)
    results = [
        observed(MATMUL, device=each.id, status=Status.CRASHED if each in crashed else Status.OK)
        for each in devices
    ]
    add_results(store, record, devices, {MATMUL: results}, findings)
    return end.timestamp()


def by_device(text, name, **wanted):
    return {labels["device"]: number for labels, number in series(text, name, **wanted)}


@pytest.fixture
def schedules():
    return [Schedule(name="hourly", cron="0 * * * *"), Schedule(name="nightly", cron="0 2 * * *")]


@pytest.fixture
def scrape(store, schedules):
    """Without a scheduler, which would start sweeps of its own."""
    collector = StoreCollector(store, lambda: schedules)
    return lambda: generate_latest(collector).decode()


@pytest.fixture
def daemon(store):
    with in_process(store) as daemon:
        yield daemon


@pytest.fixture
def text(store, daemon):
    finished(store, "s", 30, configs=(DEFAULT, NAMED), devices=[device(), CARD])
    return daemon.scrape()


def test_an_empty_store_claims_nothing(daemon):
    samples = [line for line in daemon.scrape().splitlines() if not line.startswith("# ")]
    assert samples == ["samebits_settings_reload_successful 1.0"]


def test_each_metric_has_the_labels_that_the_docs_give(store, scrape):
    swept(
        store,
        "a",
        1,
        PEERS,
        [SUSPECT_FINDING],
        schedule="hourly",
        absent=(replace(CARD, id="gone"),),
    )
    soak = (Soak(device=CARD.id, repeats=9, clean=8),)
    finished(store, "b", 2, configs=(DEFAULT, NAMED), devices=[CARD], soak=soak)
    text = scrape()
    assert value(text, "soak_repeats", clean="false") == 1
    page = Path(__file__).parents[2] / "docs/reference/metrics.md"
    lines = page.read_text().partition("## The daemon itself")[0].splitlines()
    rows = [row.split("|") for row in lines if row.startswith("| `samebits_")]
    documented = {row[1].strip(" `"): set(row[2].replace(",", " ").split()) for row in rows}
    del documented["samebits_settings_reload_successful"]  # the settings' own collector has it
    documented["samebits_config_info"] = {"config", *NAMED.flags}
    assert documented == {
        f"samebits_{name}": {label for labels, _ in series(text, name) for label in labels}
        for name in Gauges().families
    }
    assert promtool("check", "metrics", input=text) == (0, "")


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
    assert series(text, "agreement_groups") == [({"schedule": "adhoc", "config": "default"}, 2)]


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


def test_a_mig_instance_has_its_cards_address_as_nvidia_writes_it(text):
    assert by_device(text, "device_info", pci_bus_id="00000000:3B:00.0") == {"GPU-1": 1}


def test_only_a_complete_or_partial_sweep_replaces_the_last(store, daemon):
    success = finished(store, "first", 1, devices=[CARD])
    before = daemon.scrape()
    for minute, state in enumerate([State.CANCELLED, State.FAILED, State.REJECTED], 2):
        finished(store, state.value, minute, state, configs=(NAMED,))
    add_sweep(store, "running", state=State.RUNNING, configs=(NAMED,))
    changed = set(daemon.scrape().splitlines()) - set(before.splitlines())
    assert changed == {'samebits_sweep_failed{schedule="adhoc"} 1.0'}

    finished(store, "partial", 9, State.PARTIAL, configs=(NAMED,), devices=[device()])
    after = daemon.scrape()
    assert value(after, "sweep_duration_seconds") == 9
    assert value(after, "sweep_last_success_timestamp_seconds") == success
    assert value(after, "sweep_failed") == 0
    assert 'config="default"' not in after
    assert "GPU-1" not in after


def test_schedules_that_share_a_device_or_config_describe_it_once(store, scrape):
    for minute, schedule in ((2, "hourly"), (1, "nightly")):
        config = ConfigSummary(name="mine", flags={"threads": minute})
        devices = [device(torch=f"2.{minute}")]
        finished(store, schedule, minute, configs=(config,), devices=devices, schedule=schedule)
    text = scrape()
    assert [labels["torch"] for labels, _ in series(text, "device_info")] == ["2.2"]
    assert series(text, "config_info") == [({"config": "mine", "threads": "2"}, 1)]
    assert value(text, "sweep_duration_seconds", schedule="nightly") == 1


def test_a_store_in_trouble_fails_the_scrape(store, daemon, monkeypatch):
    def away(states):
        raise UnavailableError("disk I/O error")

    monkeypatch.setattr(store.sweeps, "newest_sweeps", away)
    with pytest.raises(HTTPError, match="503"):
        daemon.scrape()


def test_a_removed_schedule_leaves_only_its_suspects(store, schedules, scrape):
    swept(store, "s", 1, PEERS, [SUSPECT_FINDING], schedule="nightly", absent=(CARD,))
    finished(store, "t", 2, State.FAILED, schedule="nightly")
    assert value(scrape(), "sweep_failed", schedule="nightly") == 1
    schedules.pop()
    text = scrape()
    assert "nightly" not in text
    assert series(text, "device_absent") == []
    assert by_device(text, "device_suspect") == {"c/cpu": 1}


def test_new_findings_follow_waivers_without_a_sweep(store, scrape):
    found = [
        finding("1", new=True),
        finding("2", new=True, workload="matmul", devices=("b/cpu",)),
        finding("3", devices=("c/cpu",)),
    ]
    swept(store, "s", 1, PEERS, found, schedule="hourly")
    which = {"schedule": "hourly", "kind": "nondeterministic", "severity": "warning"}
    assert value(scrape(), "new_findings", **which) == 2
    waiver = store.waivers.add_waiver("known", datetime.now(UTC) + DAY, devices=["b/*"])
    text = scrape()
    assert (value(text, "new_findings", **which), value(text, "findings", **which)) == (1, 3)
    assert len(series(text, "new_findings")) == len(Kind) * len(Severity)
    store.waivers.remove_waiver(waiver.id)
    assert value(scrape(), "new_findings", **which) == 2


def test_peers_that_disagree_are_told_from_other_mismatches(store, scrape):
    found = [
        finding("peers", kind=Kind.DEVICE_MISMATCH, devices=("b/cpu", "a/cpu"), new=True),
        finding("known", kind=Kind.DEVICE_MISMATCH, devices=("c/cpu", "a/cpu")),
        finding("tf32", kind=Kind.DEVICE_MISMATCH, devices=(CARD.id, "a/cpu"), new=True),
        finding("racy", new=True),
    ]
    swept(store, "s", 1, [*PEERS, CARD], found)
    assert value(scrape(), "new_peer_mismatches", severity="warning") == 1
    store.waivers.add_waiver("known", datetime.now(UTC) + DAY, kinds=["device_mismatch"])
    assert value(scrape(), "new_peer_mismatches", severity="warning") == 0


def test_a_suspect_stands_while_it_is_away_and_until_it_is_waived_or_cleared(store, scrape):
    swept(store, "s", 1, PEERS, [SUSPECT_FINDING])
    assert by_device(scrape(), "device_suspect") == {"a/cpu": 0, "b/cpu": 0, "c/cpu": 1}
    waiver = store.waivers.add_waiver("on order", datetime.now(UTC) + DAY, devices=["c/cpu"])
    assert value(scrape(), "device_suspect", device="c/cpu") == 0
    store.waivers.remove_waiver(waiver.id)

    swept(store, "without it", 2, PEERS[:2])
    text = scrape()
    assert value(text, "device_suspect", device="c/cpu", hostname="c", vendor="cpu") == 1
    assert value(text, "device_info", device="c/cpu", model="Xeon") == 1

    swept(store, "mended", 3, PEERS)
    store.suspects.record_suspects("mended", [], store.suspects.list_suspects())
    assert value(scrape(), "device_suspect", device="c/cpu") == 0


def test_a_device_is_absent_until_any_sweep_finds_it(store, scrape):
    problems = ("Expected and absent: c/cpu.", "A card is invisible to torch.")
    swept(store, "older", 0, PEERS, schedule="hourly")
    swept(store, "s", 1, PEERS[:2], schedule="nightly", absent=(PEERS[2],), problems=problems)
    text = scrape()
    assert by_device(text, "device_absent", hostname="c") == {"c/cpu": 1}
    assert value(text, "sweep_problems", schedule="nightly") == 1
    swept(store, "back", 2, PEERS[2:])
    assert series(scrape(), "device_absent") == []
    ended = store.sweeps.get_sweep("back").finished_at + timedelta(hours=1)
    add_sweep(store, "none", (), State.FAILED, schedule="nightly", absent=PEERS, finished_at=ended)
    assert by_device(scrape(), "device_absent") == dict.fromkeys((one.id for one in PEERS), 1)


def test_a_devices_figures_are_added_up_over_the_schedules(store, scrape):
    mismatch = finding("m", kind=Kind.DEVICE_MISMATCH, devices=("b/cpu", "a/cpu"))
    first = swept(store, "s", 1, PEERS, [mismatch], crashed=PEERS[2:], schedule="nightly")
    second = swept(store, "t", 2, [CARD, *PEERS[1:]], [mismatch], crashed=PEERS[2:])
    text = scrape()
    ran = by_device(text, "device_observations", status="ok")
    assert ran == {"a/cpu": 1, "b/cpu": 2, "GPU-1": 1}
    assert by_device(text, "device_observations", status="crashed") == {"c/cpu": 2}
    assert by_device(text, "device_findings") == {"b/cpu": 2}
    # What only crashed was not examined, and is nobody's peer.
    assert by_device(text, "device_peers") == {"a/cpu": 1, "b/cpu": 1, "GPU-1": 0}
    last_ok = by_device(text, "device_last_ok_timestamp_seconds")
    assert last_ok == {"a/cpu": first, "b/cpu": second, "GPU-1": second}


def test_a_slow_count_holds_up_no_scrape_and_is_made_once(store, scrape, monkeypatch):
    swept(store, "s", 1, PEERS, [SUSPECT_FINDING])
    count, gate, calls = store.totals.count_by_device, threading.Event(), []

    def slowly(sweep_id):
        calls.append(sweep_id)
        gate.wait()
        return count(sweep_id)

    monkeypatch.setattr(store.totals, "count_by_device", slowly)
    monkeypatch.setattr(collector, "_COUNTING_SECONDS", 0.0)
    text = scrape()
    gate.set()
    assert value(text, "device_suspect", device="c/cpu") == 1
    assert series(text, "device_observations") == []
    eventually(lambda: series(scrape(), "device_observations"))
    assert calls == ["s"]


def test_a_count_that_failed_is_tried_again(store, scrape, monkeypatch):
    def away(sweep_id):
        raise UnavailableError("disk I/O error")

    swept(store, "s", 1, PEERS)
    with monkeypatch.context() as patch:
        patch.setattr(store.totals, "count_by_device", away)
        with pytest.raises(UnavailableError):
            eventually(lambda: not scrape())
    eventually(lambda: series(scrape(), "device_observations"))


def at(day, hour, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)  # the 2nd is a Monday


@pytest.mark.parametrize(
    ("cron", "history", "fired_until", "deadline"),
    [
        pytest.param("0 * * * *", [], at(2, 9, 30), at(2, 11), id="never fired"),
        pytest.param("0 0 * * 0", [], at(2, 9), at(9, 0), id="a day's grace at most"),
        pytest.param(
            "0 * * * *",
            [(State.REJECTED, at(2, hour), at(2, hour)) for hour in (5, 6, 7)],
            at(2, 7),
            at(2, 6),
            id="never succeeded",
        ),
        pytest.param(
            "0 * * * *",
            [(State.PARTIAL, at(2, 5), at(2, 7, 30))],
            at(2, 7),
            at(2, 14),
            id="longer than its period",
        ),
        pytest.param(
            "0 * * * *",
            [(State.COMPLETE, at(2, 5), at(2, 5, 10)), (State.RUNNING, at(2, 6), None)],
            at(4, 0),
            at(2, 7, 20),
            id="stuck",
        ),
        pytest.param(
            "0 * * * *",
            [(State.COMPLETE, at(1, 0), at(1, 0, 10))],
            at(5, 9, 30),
            at(5, 11, 20),
            id="weekly until just now",
        ),
        pytest.param(
            "0 0 * * 0",
            [(State.COMPLETE, at(1, 0), at(1, 1)), (State.CANCELLED, at(2, 9), at(2, 9))],
            at(1, 0),
            at(9, 2),
            id="an extra sweep was cancelled",
        ),
    ],
)
def test_the_deadline_goes_by_the_schedules_own_pace(
    store, schedules, scrape, cron, history, fired_until, deadline
):
    schedules[:] = [Schedule(name="mine", cron=cron)]
    store.schedules.update_schedule_state("mine", lambda old: replace(old, fired_until=fired_until))
    for number, (state, start, end) in enumerate(history):
        times = {"created_at": start, "finished_at": end}
        add_sweep(store, f"s{number}", state=state, schedule="mine", **times)
    assert value(scrape(), "sweep_deadline_timestamp_seconds") == deadline.timestamp()


def test_a_schedule_that_the_scheduler_never_met_has_a_deadline_too(scrape):
    before = datetime.now(UTC).timestamp()
    deadline = value(scrape(), "sweep_deadline_timestamp_seconds", schedule="hourly")
    assert before + 3600 <= deadline <= datetime.now(UTC).timestamp() + 7200
