import itertools
import random

import pytest

from samebits import Check, Kind, Severity, State, Status
from samebits.errors import InvalidRequestError
from samebits.records import Change
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Variant
from samebits_daemon.model.findings import NO_VERDICT
from samebits_daemon.sweep.baseline.service import diff_sweeps
from tests.judge.evidence_builder import off_by
from tests.sweep.baseline.stored import A, B, C, device, found, saw

WARNING, ERROR = Severity.WARNING, Severity.ERROR


@pytest.fixture
def diff(archive):
    def between(before, after, *, earlier=None, later=None, **both):
        first = archive.sweep(*before, **both | (earlier or {}))
        return diff_sweeps(archive.store, first, archive.sweep(*after, **both | (later or {})))

    return between


def drifts(diff):
    assert all(each.kind is Kind.DRIFT for each in diff.changed)
    return [(each.devices[0], each.severity) for each in diff.changed]


def reasons(diff):
    return {each.reason: each.broken for each in diff.uncompared}


@pytest.mark.parametrize(
    ("units", "expected", "status"),
    [(0, [], 0), (1, [(A, WARNING)], 0), (250, [(A, WARNING)], 0), (300, [(A, ERROR)], 1)],
)
def test_any_other_bit_is_drift_and_beyond_rounding_an_error(diff, units, expected, status):
    result = diff([saw(0)], [saw(units)])
    assert (drifts(result), result.compared, result.exit_status()) == (expected, 1, status)
    assert result.exit_status("warning") == bool(expected)


def test_the_floor_makes_cancellation_harmless(diff):
    assert drifts(diff([saw(0)], [saw(3000)], floor=1e-4)) == [(A, WARNING)]


def test_without_a_floor_it_is_undecided_and_not_clean(diff):
    result = diff([saw(0)], [saw(3000)], floor=None)
    assert drifts(result) == [(A, WARNING)]
    assert NO_VERDICT in result.changed[0].message
    assert result.exit_status() == 3


def test_results_that_are_each_accurate_need_no_floor_to_be_apart(diff):
    sides = [saw(0, error_units=0.4)], [saw(3000, error_units=0.6)]
    assert diff(*sides, floor=None, later={"source": "two"}).exit_status() == 1
    # A float64 result is its own reference, so its error says nothing about rounding.
    assert diff(*sides, floor=None, case={"dtype": "float64"}).exit_status() == 3


def test_another_dtype_is_never_rounding(archive, diff):
    result = diff([saw(0)], [saw(archive.put(0, "float64"))])
    assert drifts(result) == [(A, ERROR)]
    assert "float64 for float32" in result.changed[0].message


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([saw(1, 9)], [saw(20, 30)], []),
        ([saw(1, 9)], [saw(20)], []),
        ([saw(1)], [saw(900, 2000)], []),
        ([saw(1), saw(2, 3, device=B)], [saw(5), saw(6, device=B)], []),
        ([saw(1, 9)], [saw(5000, 5010)], [(A, ERROR)]),
    ],
    ids=["both", "earlier", "wild", "a peer", "far above the noise"],
)
def test_the_noise_of_a_race_is_no_drift(diff, before, after, expected):
    assert drifts(diff(before, after)) == expected


def test_nor_is_a_race_that_only_a_third_sweep_saw(archive, diff):
    archive.sweep(saw(1, 2), findings=[found(Kind.NONDETERMINISTIC, WARNING)])
    assert not diff([saw(1)], [saw(2)]).changed


def test_a_race_under_one_config_excuses_no_other(diff):
    sides = ([saw(1, 2), saw(n, config="strict")] for n in (0, 3))
    result = diff(*sides, flags={"strict": {"deterministic": True}})
    assert [each.config for each in result.changed] == ["strict"]


def test_a_random_case_is_compared(diff):
    assert drifts(diff([saw(0)], [saw(9000)], case={"traits": Traits(random=True)})) == [(A, ERROR)]


def test_outputs_that_are_not_unique_are_compared_by_their_canonical_form(archive, diff):
    def signed(sign, units):
        return [saw(sign * off_by(units), runs={"canonical": archive.put(units)})]

    case = {"traits": Traits(not_unique="svd")}
    assert drifts(diff(signed(1, 0), signed(-1, 0), case=case)) == []
    assert drifts(diff(signed(1, 0), signed(-1, 2), case=case)) == [(A, WARNING)]


def test_each_form_is_held_against_itself(archive, diff):
    def forms(**units):
        made = (Variant(name=n, results=(archive.put(u),), plain="") for n, u in units.items())
        runs = {"variants": tuple(made), "digests": (str(units),), "kept": ()}
        return [saw(check=Check.VARIANTS, runs=runs)]

    assert not diff(forms(split=1), forms(split=1, strided=900)).changed
    (drift,) = diff(forms(split=1, strided=2), forms(split=2, strided=900)).changed
    assert (drift.variant, drift.severity) == ("strided", ERROR)


def test_a_gradcheck_speaks_only_where_backward_does_not(diff):
    def gradients(units, *checks):
        return [saw(units, check=check) for check in checks]

    both = (Check.BACKWARD, Check.GRADCHECK)
    assert [f.check for f in diff(gradients(0, *both), gradients(1, *both)).changed] == ["backward"]
    assert drifts(diff(gradients(0, both[1]), gradients(1, both[1]))) == [(A, WARNING)]


def test_precision_that_was_asked_for_is_a_warning_as_far_as_it_reaches(diff):
    lowered = {"findings": [found(Kind.INACCURATE, WARNING, max_abs=1000 * 2.0**-23)]}
    assert drifts(diff([saw(0)], [saw(1000)], later=lowered)) == [(A, WARNING)]
    assert drifts(diff([saw(0)], [saw(90_000)], later=lowered)) == [(A, ERROR)]


def test_a_suspects_flipped_bit_is_one_cause_on_either_side(diff):
    sound = [saw(0, device=each) for each in (A, B, C)]
    faulty = [saw(1), *sound[1:]]
    with_suspect = {"findings": [found(Kind.SUSPECT_DEVICE, peers=(B, C))]}
    result = diff(sound, faulty, later=with_suspect)
    assert (drifts(result), [each.kind for each in result.new]) == ([], [Kind.SUSPECT_DEVICE])
    result = diff(faulty, sound, earlier=with_suspect)
    assert (drifts(result), result.compared, len(result.gone)) == ([], 3, 1)


@pytest.mark.parametrize("status", [each for each in Status if each is not Status.OK])
def test_a_gap_where_it_was_ok_is_not_agreement(diff, status):
    result = diff([saw(0), saw(0, workload="x")], [saw(0), saw(workload="x", status=status)])
    (left,) = result.uncompared
    assert (result.compared, left.workloads, result.exit_status()) == (1, ("x",), 3)
    assert status in left.reason


def test_what_neither_sweep_could_run_and_what_only_one_had_break_nothing(diff):
    refused = saw(workload="x", status=Status.REFUSED)
    before = [saw(0), refused, saw(0, workload="old"), saw(0, check=Check.BACKWARD)]
    after = [saw(0), refused, saw(0, workload="young"), saw(0, config="tf32")]
    result = diff(before, after, later={"flags": {"tf32": {"tf32": True}}})
    assert reasons(result) == {
        "refused in both sweeps": False,
        "the earlier sweep did not run this case": False,
        "the earlier sweep did not run this config": False,
        "the later sweep did not run this case": False,
        "the later sweep did not run this check": False,
    }
    assert result.exit_status() == 0


def test_other_inputs_are_never_compared(diff):
    result = diff([saw(0)], [saw(0)], later={"case": {"inputs": "other"}})
    assert (result.compared, reasons(result)) == (0, {"the inputs differ": False})
    assert result.exit_status() == 3


def test_a_result_that_has_been_deleted_is_not_agreement(archive, diff):
    result = diff([saw("0" * 32)], [saw(1)])
    assert (result.compared, list(reasons(result).values())) == (0, [True])


def test_a_sweep_that_was_never_judged_compares_nothing_and_a_running_one_is_refused(archive, diff):
    result = diff([saw(0)], [saw(0)], later={"state": State.FAILED, "error": "Ray is gone"})
    assert result.exit_status() == 3
    assert "Ray is gone" in result.uncompared[0].reason
    with pytest.raises(InvalidRequestError, match="still running"):
        diff([saw(0)], [saw(0)], later={"state": State.RUNNING})


def test_cards_are_followed_across_an_upgrade_and_its_changes_are_said_once(diff):
    def fleet(cpu_isa, **software):
        lanes = itertools.product((A, B), ("default", "strict"))
        read_back = {
            (name, config): {"cpu_isa": cpu_isa, "tf32": cpu_isa == config == "default"}
            for name, config in lanes
        }
        return {"devices": [device(each, **software) for each in (A, B)], "read_back": read_back}

    old = fleet("avx2", driver="550", libraries={"mkl": "1", "libc": "2"})
    new = fleet("default", driver="570", libraries={"libc": "2"}, environment={"MKL_CBWR": "AUTO"})
    before, after = (
        [saw(units, device=d, config=c) for d in (A, B) for c in ("default", "strict")]
        for units in (0, 1)
    )
    result = diff(before, after, earlier=old, later=new | {"source": "two"})
    assert result.environment == (
        Change(name="source of mine", before="one", after="two"),
        Change(name="driver", before="550", after="570", devices=(A, B)),
        Change(name="mkl", before="1", after="", devices=(A, B)),
        Change(name="MKL_CBWR", before="", after="AUTO", devices=(A, B)),
        Change(name="flag cpu_isa", before="avx2", after="default", devices=(A, B)),
        Change(name="flag tf32 under default", before="false", after="true", devices=(A, B)),
    )
    assert len(result.changed) == 4
    assert "Changed since: source of mine, driver, mkl" in result.changed[0].message


def test_configs_are_matched_by_name_and_else_by_flags(diff):
    earlier = {"flags": {"prod": {"threads": 1}, "deterministic": {"deterministic": True}}}
    later = {"flags": {"prod": {"threads": 4}, "deterministic=true": {"deterministic": True}}}
    before, after = (
        [saw(n, config=c) for c in side["flags"]] for n, side in enumerate((earlier, later))
    )
    result = diff(before, after, earlier=earlier, later=later)
    assert result.compared == 2
    assert result.environment == (
        Change(name="config prod", before="threads=1", after="threads=4"),
    )
    assert "Changed since: config prod." in result.changed[0].message


def test_a_renamed_device_takes_the_place_of_its_like(diff):
    earlier = {"findings": [found()]}
    later = {"devices": [device(B, torch="3")], "findings": [found(Kind.INACCURATE, ERROR, B)]}
    result = diff([saw(0)], [saw(2, device=B)], earlier=earlier, later=later)
    assert (drifts(result), result.new, result.gone, result.uncompared) == (
        [(B, WARNING)],
        (),
        (),
        (),
    )
    assert result.environment[0] == Change(name="device", before=A, after=B, devices=(B,))


def test_an_added_device_is_held_against_a_peer_and_against_nothing_else(diff):
    devices = [device(A), device(B), device(C, torch="3")]
    after = [saw(0), saw(1, device=B), saw(1, device=C)]
    result = diff([saw(0)], after, later={"devices": devices})
    assert drifts(result) == [(B, WARNING)]
    assert [(each.devices, each.broken) for each in result.uncompared] == [((C,), False)]


@pytest.mark.parametrize(
    ("later", "status"),
    [
        ({}, 3),
        ({"request": {"devices": ("a*",)}}, 0),
        ({"schedule": "nightly"}, 0),
        ({"schedule": "nightly", "absent": (device(B),)}, 3),
    ],
    ids=["expected", "left out", "retired", "absent"],
)
def test_a_device_that_is_missing_is_breakage_if_it_was_expected(diff, later, status):
    result = diff([saw(0), saw(0, device=B)], [saw(0)], later=later)
    assert (result.uncompared[0].devices, result.exit_status()) == ((B,), status)


def test_a_finding_is_new_if_it_was_not_there_or_was_milder(diff):
    same, worse, young = (found(workload=name) for name in ("same", "worse", "young"))
    earlier = {"findings": [same, found(severity=Severity.INFO, workload="worse")]}
    result = diff([saw(0)], [saw(0)], earlier=earlier, later={"findings": [same, worse, young]})
    assert ([each.id for each in result.new], result.exit_status()) == ([worse.id, young.id], 1)


@pytest.mark.parametrize(
    ("finding", "cleared", "not_cleared"),
    [
        (found(), [saw(0, error_units=0.1)], [saw(0)]),
        (found(), [saw(0, error_units=0.1)], [saw(status=Status.UNSUPPORTED)]),
        (found(), [saw(0, error_units=0.1)], [saw(0, workload="x", error_units=0.1)]),
        (found(Kind.NONDETERMINISTIC), [saw(0)], [saw(0, runs={"count": 1})]),
        (found(Kind.DEVICE_MISMATCH, ERROR, A, B), [saw(0), saw(0, device=B)], [saw(0)]),
        (found(Kind.SUSPECT_DEVICE), [saw(0), saw(0, device=B)], [saw(0)]),
        (
            found(Kind.CONFIG_MISMATCH, other_config="first"),
            [saw(0), saw(0, config="first")],
            [saw(0), saw(1, 2, config="first")],
        ),
    ],
)
def test_a_finding_is_gone_only_where_the_later_sweep_looked(diff, finding, cleared, not_cleared):
    earlier = {"findings": [finding]}
    assert [each.id for each in diff(cleared, cleared, earlier=earlier).gone] == [finding.id]
    assert not diff(cleared, not_cleared, earlier=earlier).gone


@pytest.mark.parametrize("seed", range(12))
def test_every_observation_is_compared_or_accounted_for(diff, seed):
    rng = random.Random(seed)
    lanes = list(itertools.product("uvwxy", (Check.FORWARD, Check.BACKWARD), (A, B)))
    before, after = (
        {lane: (rng.choice([Status.OK] * 9 + list(Status)), rng.choice([0, 1])) for lane in some}
        for some in (rng.sample(lanes, 15), rng.sample(lanes, 15))
    )
    sides = (
        [saw(n, workload=w, check=c, device=d, status=s) for (w, c, d), (s, n) in side.items()]
        for side in (before, after)
    )
    result = diff(*sides, devices=[device(A), device(B)])
    ok = [x for x in before if x in after and before[x][0] is after[x][0] is Status.OK]
    assert result.compared == len(ok)
    assert len(result.changed) == sum(before[lane] != after[lane] for lane in ok)
    assert result.compared + sum(each.count for each in result.uncompared) == len(before | after)
