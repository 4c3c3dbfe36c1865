"""Waivers, baselines and reported findings."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from samebits import Check, Kind, Severity, State
from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Coverage, Diff
from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.reported_findings import ReportedFinding
from samebits_daemon.store.repositories import waivers as waivers_module
from tests.store.examples import PLAN, finding, sweep

LATER = datetime.now(UTC) + timedelta(days=1)
RACE = finding("aa00000000000001", new=True)
MISMATCH = finding(
    "aa00000000000002",
    kind=Kind.DEVICE_MISMATCH,
    severity=Severity.ERROR,
    workload="conv[0]",
    config="tf32",
    devices=("amd:1", "amd:2", "a/cpu"),
    new=True,
)


def finished(store, id="s1", state=State.COMPLETE, ok=1, **fields):
    store.sweeps.create_sweep(sweep(id, state, coverage=Coverage(planned=1, ok=ok), **fields), PLAN)
    store.findings.put_findings(id, [RACE, MISMATCH])


def test_a_waiver_covers_what_fits_all_its_selectors(store):
    finished(store)
    for selectors, covered in [
        ({"findings": [RACE.id]}, [RACE]),
        ({"kinds": "device_mismatch"}, [MISMATCH]),
        ({"match": ["conv[0]", "mat*"]}, [MISMATCH, RACE]),
        ({"match": "*", "configs": "tf32"}, [MISMATCH]),
        ({"kinds": "nondeterministic", "configs": "tf32"}, []),
        ({"devices": "amd:*"}, [MISMATCH]),
        ({"devices": "amd:1"}, []),  # it would hide the other card's too
        ({"devices": "a/cpu"}, [RACE]),  # which is only what the cards were compared with
    ]:
        waiver = store.waivers.add_waiver("known", LATER, **selectors)
        report = store.get_report("s1")
        assert [f.id for f in report.findings if f.waiver == waiver.id] == [f.id for f in covered]
        assert report.waivers == (waiver,) * bool(covered)
        assert report.exit_status() == (MISMATCH not in covered)
        assert store.findings.count_new_findings("s1").total() == 2 - len(covered)
        assert store.waivers.remove_waiver(waiver.id[:6]) == waiver
    assert store.findings.count_new_findings("s1") == {
        ("default", Kind.NONDETERMINISTIC, Severity.WARNING): 1,
        ("tf32", Kind.DEVICE_MISMATCH, Severity.ERROR): 1,
    }


def test_every_reading_shows_the_waiver_until_it_expires(store, monkeypatch):
    finished(store)
    store.baselines.put_diff(Diff(before="s0", after="s1", changed=(RACE,)))
    waiver = store.waivers.add_waiver("known", LATER, match="matmul")

    def readings():
        listed = store.findings.list_findings("s1", match="matmul")
        return {
            *listed,
            store.findings.get_finding(RACE.id)[1],
            *store.baselines.get_diff("s1").changed,
        }

    assert readings() == {replace(RACE, waiver=waiver.id, new=False)}

    class Afterwards(datetime):
        @classmethod
        def now(cls, tz=None):
            return LATER

    monkeypatch.setattr(waivers_module, "datetime", Afterwards)
    assert readings() == {RACE}
    assert store.waivers.list_waivers() == [waiver]


def test_a_bad_waiver_is_refused_and_leaves_nothing(store):
    finished(store)
    for reason, expiry, selectors, error, words in [
        (" ", LATER, {"match": "*"}, InvalidRequestError, "needs a reason"),
        ("x", LATER, {}, InvalidRequestError, "what it covers"),
        ("x", LATER, {"match": ""}, InvalidRequestError, "cannot be empty"),
        ("x", LATER, {"kinds": "drifts"}, InvalidRequestError, "did you mean 'drift'"),
        ("x", LATER - timedelta(days=2), {"match": "*"}, InvalidRequestError, "is past"),
        ("x", LATER.replace(tzinfo=None), {"match": "*"}, InvalidRequestError, "time zone"),
        ("x", LATER, {"findings": [RACE.id, "bb"]}, NotFoundError, "no finding 'bb'"),
        ("x", LATER, {"findings": "aa"}, NotFoundError, "more digits"),
    ]:
        with pytest.raises(error, match=words):
            store.waivers.add_waiver(reason, expiry, **selectors)
    assert store.waivers.list_waivers() == []
    store.waivers.add_waiver("x", LATER, match="*")
    for unknown in ("", "nothing"):
        with pytest.raises(NotFoundError):
            store.waivers.remove_waiver(unknown)


def test_reported_findings_are_by_schedule_and_can_be_waived_without_their_sweep(store):
    store.reported_findings.update_reported(
        "nightly", [ReportedFinding(finding=RACE), ReportedFinding(finding=MISMATCH)], []
    )
    store.reported_findings.update_reported("weekly", [ReportedFinding(finding=MISMATCH)], [])
    store.reported_findings.update_reported("nightly", [], [MISMATCH.id])
    assert store.waivers.add_waiver("x", LATER, findings=RACE.id).findings == (RACE.id,)
    assert store.reported_findings.list_reported("nightly") == [
        ReportedFinding(finding=RACE, waived=True)
    ]
    assert store.reported_findings.list_reported("weekly") == [ReportedFinding(finding=MISMATCH)]


def test_a_schedule_has_one_baseline(store):
    finished(store, "s1", schedule="nightly")
    finished(store, "s2", State.PARTIAL)
    assert store.baselines.pin_baseline("s1").schedule == "nightly"
    pinned = [
        store.baselines.pin_baseline("latest"),
        store.baselines.pin_baseline("s2", schedule="nightly"),
    ]
    assert store.baselines.list_baselines() == pinned
    assert [store.baselines.find_baseline(name).id for name in ("nightly", "s1")] == ["s2", "s1"]
    assert store.baselines.unpin_baseline("nightly") == pinned[1]
    with pytest.raises(NotFoundError, match="no baseline"):
        store.baselines.unpin_baseline("nightly")

    finished(store, "cancelled", State.CANCELLED)
    finished(store, "empty", ok=0)
    for unusable in ("cancelled", "empty"):
        with pytest.raises(InvalidRequestError, match="cannot be a baseline"):
            store.baselines.pin_baseline(unusable)
    assert (store.baselines.list_baselines(), store.baselines.get_diff("s1")) == (pinned[:1], None)


def test_of_a_cases_references_the_one_with_floors_is_found(store):
    bare = Reference(case="c", check=Check.FORWARD, device="z")
    measured = replace(bare, device="a", floors={"output": 1.0})
    store.measures.put_references("one", [measured])
    store.measures.put_references("two", [bare, replace(bare, case="other")])
    assert store.baselines.stored_references(["c"]) == {("c", Check.FORWARD): measured}
