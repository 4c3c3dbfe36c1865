from datetime import UTC, datetime, timedelta

import pytest

from samebits import Check, Kind, Severity, State, Status
from samebits_daemon.judge.baseline.finding_history import QUIET_SWEEPS
from tests.sweep.baseline.stored import A, B, device, found, saw

INFO, WARNING, ERROR = Severity
WRONG, RACE = found(), found(Kind.NONDETERMINISTIC, WARNING)
RIGHT = saw(0, error_units=0.1)


def waive(archive, **selectors):
    return archive.store.waivers.add_waiver(
        "known", datetime.now(UTC) + timedelta(days=1), **selectors
    )


def test_a_finding_is_new_once_for_each_schedule(archive):
    for schedule in ("nightly", "adhoc", "weekly"):
        new = [archive.new_ids(saw(0), findings=[WRONG], schedule=schedule) for _ in range(2)]
        assert new == [[WRONG.id], []]


def test_what_was_reported_outlives_its_sweeps(archive):
    archive.store.sweeps.discard_sweep(archive.sweep(saw(0), findings=[WRONG]))
    assert not archive.new_ids(saw(0), findings=[WRONG])


def test_worse_is_new_and_better_is_not(archive):
    severities = [WARNING, ERROR, ERROR, WARNING, ERROR]
    new = [bool(archive.new_ids(saw(0), findings=[found(severity=each)])) for each in severities]
    assert new == [True, True, False, False, True]


def test_a_verdict_that_could_not_be_reached_is_no_improvement(archive):
    archive.sweep(saw(0), findings=[WRONG])
    archive.sweep(saw(0), findings=[found(severity=INFO, undecided=True)])
    assert not archive.new_ids(saw(0), findings=[WRONG])


@pytest.mark.parametrize(
    ("between", "is_new"),
    [
        (RIGHT, True),
        (saw(status=Status.LOST), False),
        (saw(0, workload="x", error_units=0.1), False),
        (saw(0, device=B, error_units=0.1), False),
    ],
    ids=["really gone", "lost", "not selected", "device absent"],
)
def test_a_finding_that_comes_back_is_new_only_if_it_had_really_gone(archive, between, is_new):
    archive.sweep(saw(0), findings=[WRONG])
    archive.sweep(between)
    assert bool(archive.new_ids(saw(0), findings=[WRONG])) == is_new


def test_a_flickering_race_is_silent_in_all_its_disguises(archive):
    both = [saw(0), saw(0, device=B), saw(0, config="strict")]
    assert archive.new_ids(*both, findings=[RACE])
    for findings in (
        [],
        [found(Kind.CONFIG_MISMATCH, INFO, config="strict", other_config="default")],
        [found(Kind.CONFIG_MISMATCH, WARNING, config="strict", other_config="default")],
        [found(Kind.DEVICE_MISMATCH, WARNING, B, A)],
        [found(Kind.NONDETERMINISTIC, WARNING, B)],
        [RACE],
    ):
        assert not archive.new_ids(*both, findings=findings), findings


def test_one_racy_gradient_is_reported_once(archive):
    archive.sweep(saw(0), findings=[found(Kind.NONDETERMINISTIC, WARNING, check=Check.BACKWARD)])
    again = found(Kind.NOT_REENTRANT, WARNING, check=Check.GRADCHECK)
    in_a_form = found(Kind.NONDETERMINISTIC, WARNING, check=Check.VARIANTS)
    assert archive.new_ids(saw(0), findings=[again, in_a_form, RACE]) == [RACE.id]


@pytest.mark.parametrize(
    "other",
    [
        found(Kind.NONDETERMINISTIC, ERROR),
        found(Kind.NONDETERMINISTIC, WARNING, config="strict"),
        found(Kind.NONDETERMINISTIC, WARNING, B),
        found(Kind.CONFIG_MISMATCH, WARNING, dtype="bfloat16"),
        WRONG,
    ],
    ids=["worse", "other config", "other vendor", "other case", "an error"],
)
def test_a_known_race_hides_nothing_else(archive, other):
    devices = [device(A), device(B, vendor="amd")]
    archive.sweep(saw(0), findings=[RACE], devices=devices)
    assert archive.new_ids(saw(0), findings=[other], devices=devices) == [other.id]


@pytest.mark.parametrize(("quiet", "is_new"), [(QUIET_SWEEPS - 1, False), (QUIET_SWEEPS, True)])
def test_a_race_that_was_long_mended_is_news_when_it_returns(archive, quiet, is_new):
    archive.sweep(saw(0), findings=[RACE])
    for _ in range(quiet):
        archive.sweep(saw(0))
    assert bool(archive.new_ids(saw(0), findings=[RACE])) == is_new


def test_a_mismatch_is_not_new_for_losing_the_device_that_gave_it_its_id(archive):
    fleet = [saw(0, device=each) for each in (A, B, "ref")]
    archive.sweep(*fleet, findings=[found(Kind.DEVICE_MISMATCH, ERROR, A, B, "ref")])
    assert not archive.new_ids(*fleet[1:], findings=[found(Kind.DEVICE_MISMATCH, ERROR, B, "ref")])


def test_a_cancelled_sweep_swallows_nothing(archive):
    assert archive.new_ids(saw(0), findings=[WRONG], state=State.CANCELLED)
    assert archive.new_ids(saw(0), findings=[WRONG])


def test_the_baselines_findings_are_not_new_unless_they_had_gone(archive):
    baseline = archive.sweep(saw(0), findings=[WRONG])
    nightly = {"schedule": "nightly", "request": {"baseline": baseline}}
    assert not archive.new_ids(saw(0), findings=[WRONG], **nightly)
    archive.sweep(RIGHT, **nightly)
    assert archive.new_ids(saw(0), findings=[WRONG], **nightly) == [WRONG.id]

    weekly = nightly | {"schedule": "weekly"}
    archive.sweep(RIGHT, **weekly)
    assert archive.new_ids(saw(0), findings=[WRONG], **weekly) == [WRONG.id]
    assert not archive.new_ids(saw(0), findings=[WRONG], **weekly)


def test_drift_is_new_once_for_each_baseline(archive):
    first = {"request": {"baseline": archive.sweep(saw(0))}}
    new = [bool(archive.new_ids(saw(units), **first)) for units in (1, 1, 0, 1)]
    assert new == [True, False, False, True]
    archive.sweep(saw(0), case={"inputs": "other"}, **first)  # not compared, so not gone
    assert not archive.new_ids(saw(1), **first)
    assert archive.new_ids(saw(2), request={"baseline": archive.sweep(saw(1))})
    assert archive.store.baselines.get_diff("latest").changed[0].new


def test_drift_among_kernels_chosen_by_timing_may_come_and_go(archive):
    compiled = {"read_back": {(A, "default"): {"compile": True}}}
    compiled["request"] = {"baseline": archive.sweep(saw(0), **compiled)}
    new = [bool(archive.new_ids(saw(units), **compiled)) for units in (1, 0, 1, 9000)]
    assert new == [True, False, False, True]


def test_a_waived_finding_alerts_when_its_waiver_ends(archive):
    store = archive.store
    archive.sweep(saw(0), findings=[WRONG])
    waiver = waive(archive, findings=[WRONG.id])
    assert not store.findings.count_new_findings("latest")
    assert not archive.new_ids(saw(0), findings=[WRONG])
    store.waivers.remove_waiver(waiver.id)
    assert store.findings.count_new_findings("latest") == {("default", Kind.INACCURATE, ERROR): 1}
    assert [archive.new_ids(saw(0), findings=[WRONG]) for _ in range(2)] == [[WRONG.id], []]


def test_also_if_no_sweep_ran_while_it_lasted_and_if_the_baseline_has_it(archive):
    options = {
        "findings": [WRONG],
        "request": {"baseline": archive.sweep(saw(0), findings=[WRONG])},
    }
    assert not archive.new_ids(saw(0), **options)
    archive.store.waivers.remove_waiver(waive(archive, match="w").id)
    assert [archive.new_ids(saw(0), **options) for _ in range(2)] == [[WRONG.id], []]
