"""What is fitted, checked and refused, on fleets that no test machine has."""

from dataclasses import replace

import pytest

from samebits import InvalidRequestError, UnavailableError
from tests.inquiry.tolerances.scripted import EPS, Scripted, device

CPU = device("cpu")
CARDS = [device(f"card{number}", "nvidia") for number in range(5)]
SWEPT_RUNS = 6


def allowed(tolerance):
    """In units of eps, for a result of 1."""
    return (tolerance.atol + tolerance.rtol) / EPS


def only(fleet, **options):
    fleet.sweep()
    (tolerance,) = fleet.measure(**options).tolerances
    return tolerance


@pytest.mark.parametrize("margin", [1, 2, 7.5])
def test_the_advice_is_the_margin_times_the_worst_of_all_samples(tmp_path, margin):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: [3, 40, 0][sample], samples=3)
    tolerance = only(fleet, margin=margin)
    assert 40 * margin <= allowed(tolerance) <= 45 * margin
    assert (tolerance.samples, tolerance.refits) == (3, 0)


def test_two_runs_can_be_further_apart_than_either_is_from_float64(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: 10 if run % 2 else -10)
    tolerance = only(fleet, margin=1)
    assert 20 <= allowed(tolerance) <= 23
    assert (tolerance.runs, tolerance.fresh_runs) == (SWEPT_RUNS + 100, 100)


def test_steady_samples_share_their_runs_and_need_no_fit(tmp_path):
    tolerance = only(fleet := Scripted(tmp_path, [CPU], samples=60))
    assert (tolerance.atol, tolerance.rtol) == (0, 0)
    assert (tolerance.runs, tolerance.fresh_runs) == (60 * SWEPT_RUNS, 60 * 4)
    assert len(fleet.asked) == 60 * 2


def test_each_kind_covers_the_reference_device_and_is_measured_on_two_peers(tmp_path):
    fleet = Scripted(tmp_path, [CPU, *CARDS], lambda name, *_: 10 if name == "cpu" else -20)
    fleet.sweep()
    cpu, cards = fleet.measure(margin=1).tolerances
    assert (cpu.against, cards.against[2:]) == (("float64", "runs"), ("reference_device",))
    assert 10 <= allowed(cpu) <= 12
    assert 30 <= allowed(cards) <= 34
    assert (cards.devices, cards.device_type) == (("card0", "card1"), "cuda")
    assert {name for name, _ in fleet.asked} == {"cpu", "card0", "card1"}


def test_a_fit_that_fresh_runs_break_is_made_and_checked_again(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: 30 if run == 150 else run % 2)
    tolerance = only(fleet)
    assert (tolerance.refits, tolerance.runs, tolerance.fresh_runs) == (1, SWEPT_RUNS + 200, 100)
    assert allowed(tolerance) >= 60


def test_a_race_that_the_sweep_missed_is_fitted_even_if_it_passed(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: 11 if run % 70 == 0 else 10)
    tolerance = only(fleet)
    assert (tolerance.refits, tolerance.fresh_runs) == (1, 100)


def test_advice_that_never_holds_is_not_given(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: run % 2 * 3 ** ((run - 7) // 100 + 1))
    tolerance = only(fleet)
    assert (tolerance.atol, tolerance.fresh_runs, tolerance.fault) == (None, 0, False)
    assert "fresh runs broke 3 fits" in tolerance.refusal


def test_a_race_beyond_rounding_is_refused_although_it_is_only_a_warning(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda _, sample, run: 200 if run % 2 else -200)
    (finding,) = fleet.sweep().findings()
    assert (finding.kind, finding.severity) == ("nondeterministic", "warning")
    (tolerance,) = fleet.measure().tolerances
    assert (tolerance.fault, tolerance.finding, tolerance.atol) == (True, finding.id, None)
    assert fleet.asked == []


def test_a_fault_on_one_kind_of_device_leaves_the_other_its_advice(tmp_path):
    fleet = Scripted(tmp_path, [CPU, CARDS[0]], lambda name, *_: 1 if name == "cpu" else 5000)
    ids = {finding.id for finding in fleet.sweep().findings(severity="error")}
    cpu, card = fleet.measure().tolerances
    assert 2 <= allowed(cpu) < 3
    assert (card.fault, card.finding in ids, card.atol) == (True, True, None)


def test_one_bit_of_a_suspect_is_not_papered_over(tmp_path):
    fleet = Scripted(tmp_path, [CPU, *CARDS], lambda name, *_: name == "card3")
    (finding,) = fleet.sweep().findings(kind="suspect_device")
    _, cards = fleet.measure().tolerances
    assert (cards.fault, cards.finding, cards.atol) == (True, finding.id, None)

    # The device is still a suspect in a later sweep, which has no peers to clear it.
    fleet.sweep(devices=("card3",))
    (alone,) = fleet.measure().tolerances
    assert (alone.fault, alone.finding, alone.atol) == (True, finding.id, None)


def test_a_peer_that_has_changed_its_bits_since_the_sweep_is_refused(tmp_path):
    fleet = Scripted(tmp_path, [CPU, *CARDS], lambda name, _, run: name == "card1" and run > 6)
    fleet.sweep()
    _, cards = fleet.measure().tolerances
    assert (cards.fault, cards.atol) == (True, None)
    assert "card1 now gives other bits than in the sweep" in cards.refusal


def test_several_right_answers_are_no_fault_and_get_no_tolerance(tmp_path):
    fleet = Scripted(tmp_path, [CPU], lambda *_: -2 / EPS, traits={"not_unique": "svd"})
    tolerance = only(fleet)
    assert (tolerance.fault, tolerance.atol) == (False, None)
    assert "svd has several right answers" in tolerance.refusal


def test_devices_that_are_gone_or_changed_get_nothing(tmp_path):
    fleet = Scripted(tmp_path, [CPU, CARDS[0]])
    fleet.sweep()
    fleet.devices = [CPU, replace(CARDS[0], peer_group="upgraded")]
    cpu, card = fleet.measure().tolerances
    assert (cpu.atol, card.atol, card.status) == (0, None, "lost")
    assert "have changed since the sweep" in card.refusal
    fleet.devices = [CPU, replace(CARDS[0], used_by="python (pid 7)")]
    assert "is in use by python (pid 7)" in fleet.measure().tolerances[1].refusal
    fleet.devices = [device("elsewhere")]
    with pytest.raises(UnavailableError, match="cpu is not among the devices here"):
        fleet.measure()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 0.5}, "margin must be from 1 to 100, not 0.5"),
        ({"margin": float("nan")}, "margin must be from 1 to 100, not nan"),
        ({"runs": 0}, "runs must be from 2 to 100,000, not 0"),
        ({"match": ["opp"]}, "unknown workload 'opp': did you mean 'op'"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        only(Scripted(tmp_path, [CPU]), **options)
