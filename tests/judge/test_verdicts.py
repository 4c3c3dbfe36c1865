from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from samebits import Check, ConfigSummary, State, Status, Sweep
from samebits_daemon.judge.assessment import assess
from samebits_daemon.judge.evidence import Control, Flips, Floors, SecondReference
from samebits_daemon.judge.summary.totals import SweepTotals
from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Reference, Runs
from samebits_daemon.model.rounding import RoundingLimits
from tests.judge.evidence_builder import DEVICES, EPS, EvidenceBuilder, off_by


def verdicts(builder, **more):
    return sorted(
        (f.kind, f.severity, *f.devices) for f in judge(builder.evidence(**more)).findings
    )


def test_agreement_gives_no_finding_and_an_error_score():
    verdict = judge(EvidenceBuilder().saw("c1", 3).saw("n1", 3).evidence())
    assert verdict.findings == []
    assert [each.error_units for each in verdict.observations] == pytest.approx([3, 3])


def test_a_message_says_what_where_how_much_and_against_which_limit():
    (found,) = judge(EvidenceBuilder().saw("c1", 1000).evidence()).findings
    assert found.message == (
        "w (forward, float32) on c1 under default: it differs from the float64 reference by up to "
        "0.00012 in output at [1]: 1,000 error units, beyond the rounding limit of 256. "
        "The reference was made on c1."
    )


@pytest.mark.parametrize(
    ("config", "severity"), [("default", "warning"), ("deterministic", "error")]
)
def test_a_race_is_an_error_only_where_determinism_was_promised(config, severity):
    builder = EvidenceBuilder(config).saw("n1", 0, 4, config=config)
    assert verdicts(builder) == [("nondeterministic", severity, "n1")]


def test_a_races_noise_is_not_reported_again():
    builder = EvidenceBuilder("default", "threads=1").saw("c1", 0).saw("n1", 2, 4).saw("n2", 6)
    builder.saw("n1", 9, config="threads=1")
    assert verdicts(builder) == [("nondeterministic", "warning", "n1")]


def test_a_race_hides_no_fault():
    assert verdicts(EvidenceBuilder().saw("c1", 0).saw("n1", 9000, 9004)) == [
        ("device_mismatch", "error", "n1", "c1"),
        ("inaccurate", "error", "n1"),
        ("nondeterministic", "warning", "n1"),
    ]


def test_peers_that_agree_share_one_mismatch_with_the_reference_device():
    builder = EvidenceBuilder().saw("c1", 0).saw("n1", 2).saw("n2", 2)
    assert verdicts(builder) == [("device_mismatch", "info", "n1", "n2", "c1")]


def test_a_peer_that_differs_by_one_bit_is_never_mere_info():
    builder = EvidenceBuilder().saw("n1", 0.5).saw("n2", 0).saw("n3", 0)
    assert verdicts(builder) == [("device_mismatch", "warning", "n1", "n2")]


def test_peers_may_round_differently_where_kernels_are_chosen_by_timing():
    read_back = {("n1", "default"): {"cudnn_benchmark": True}}
    builder = EvidenceBuilder(traits=Traits(families=("conv",)), read_back=read_back)
    builder.saw("n1", 0.5).saw("n2", 0).saw("n3", 0)
    assert verdicts(builder) == [("device_mismatch", "info", "n1", "n2")]


def test_a_config_beyond_rounding_is_a_warning_beside_its_inaccuracy():
    builder = (
        EvidenceBuilder("default", "threads=1").saw("c1", 0).saw("c1", 999, config="threads=1")
    )
    assert verdicts(builder) == [
        ("config_mismatch", "warning", "c1"),
        ("inaccurate", "error", "c1"),
    ]


def test_the_limit_can_be_set():
    assert verdicts(EvidenceBuilder(limits=RoundingLimits(2, 8)).saw("c1", 3)) == [
        ("inaccurate", "error", "c1")
    ]


def test_only_ok_is_evidence():
    assert verdicts(EvidenceBuilder().saw("c1", 0).saw("n1", 9000, status=Status.CRASHED)) == []


def test_a_random_case_is_compared_with_peers_only():
    builder = (
        EvidenceBuilder(traits=Traits(random=True)).saw("c1", 0).saw("n1", 9000).saw("n2", 9000)
    )
    assert verdicts(builder, reference=None) == []
    assert verdicts(builder.saw("n3", 0), reference=None) == [
        ("device_mismatch", "error", "n3", "n1")
    ]


@pytest.mark.parametrize(
    ("units", "floor", "flip", "needs"),
    [
        (0.5, None, None, set()),
        (2, None, None, {Floors()}),
        (2, 0.0, None, set()),
        (999, 0.0, None, {Flips()}),
        (999, 0.0, 0.0, {SecondReference()}),
    ],
)
def test_evidence_is_asked_for_only_when_it_matters(units, floor, flip, needs):
    evidence = EvidenceBuilder(floor=floor, flip=flip).saw("c1", units).evidence()
    assert assess(evidence, judge).needs == needs
    assert not evidence.needs


def test_the_floor_excuses_ill_conditioning():
    assert verdicts(EvidenceBuilder(floor=10 * EPS).saw("c1", 999)) == []


@pytest.mark.parametrize("evidence", [{"floor": 0.1}, {"flip": 0.5}, {"floor": None}])
def test_zeros_are_never_called_rounding(evidence):
    verdict = judge(EvidenceBuilder(**evidence).saw("c1", [0.0, 0.0]).evidence())
    (found,) = verdict.findings
    assert (found.severity, verdict.observations[0].error_units) == ("info", None)
    assert "no accuracy verdict" in found.message


@pytest.mark.parametrize(
    ("moved", "wrong", "severities"),
    [(0, 1, ["error"]), (3, 5, []), (3, 90, ["error"]), (60, 100, ["info"])],
)
def test_integers_are_excused_only_as_far_as_a_perturbation_moves_them(moved, wrong, severities):
    builder = EvidenceBuilder(floor=moved)
    reference = replace(builder.reference, digest=builder.stored([0] * 100, "int64"))
    digests = (builder.stored([1] * wrong + [0] * (100 - wrong), "int64"),)
    observed = structs.replace(
        builder.observed("c1", 0), runs=Runs(count=1, digests=digests, kept=digests)
    )
    found = judge(builder.evidence(reference=reference, observations=[observed])).findings
    assert [each.severity for each in found] == severities


def test_without_a_reference_it_says_so_and_measures_against_the_cpu():
    builder = EvidenceBuilder().saw("c1", 0).saw("n1", 999)
    none = replace(builder.reference, digest="", reason="it raised")
    assert verdicts(builder, reference=none) == [
        ("device_mismatch", "error", "n1", "c1"),
        ("inaccurate", "info", "c1"),
        ("inaccurate", "info", "n1"),
    ]


@pytest.mark.parametrize(("second", "severity"), [(999, "info"), (0, "error")])
def test_a_reference_condemns_everyone_only_if_a_second_agrees(second, severity):
    builder = EvidenceBuilder().saw("c1", 999).saw("n1", 999)
    seconds = {SecondReference(): builder.referenced(off_by(second), device="c2")}
    found = verdicts(builder, second_references=seconds)
    assert found == [("inaccurate", severity, "c1"), ("inaccurate", severity, "n1")]


def test_a_torch_that_mends_a_fault_is_a_mismatch_but_is_not_called_inaccurate():
    builder = EvidenceBuilder(devices=DEVICES | {"n1": replace(DEVICES["n1"], torch="3")})
    builder.saw("c1", 0).saw("n1", 999)
    seconds = {SecondReference("3"): builder.referenced(off_by(999), device="c1@new")}
    assert verdicts(builder, second_references=seconds) == [
        ("device_mismatch", "error", "n1", "c1"),
        ("inaccurate", "info", "n1"),
    ]


@pytest.mark.parametrize(
    ("allowed", "family", "units", "units_without", "severity"),
    [
        (True, "matmul", 2000, 1, "warning"),
        ("conv", "conv", 2000, 1, "warning"),
        ("conv", "matmul", 2000, 1, "error"),  # the flag does not reach the op
        (False, "conv", 2000, 1, "error"),
        (None, "conv", 2000, 1, "error"),  # nor the device
        (True, "conv", 17 * 8192, 1, "error"),  # too much even for TF32
        (True, "conv", 2000, 2000, "error"),  # it stays with the flag off
    ],
)
def test_tf32_excuses_only_its_own_error(allowed, family, units, units_without, severity):
    read_back = {("n1", "default"): {} if allowed is None else {"tf32": allowed}}
    builder = EvidenceBuilder(traits=Traits(families=(family,)), read_back=read_back)
    builder.saw("c1", 0).saw("n1", units)
    controls = {Control("n1", "default", "tf32"): builder.observed("n1", units_without)}
    found = judge(builder.evidence(controls=controls)).findings
    assert [(f.kind, f.severity) for f in found] == [
        ("inaccurate", severity),
        ("device_mismatch", severity),
    ]
    assert all(("tf32=false" in each.message) == (severity == "warning") for each in found)


ROWS = st.dictionaries(
    st.tuples(st.sampled_from(list(DEVICES)), st.sampled_from(["default", "deterministic"])),
    st.lists(st.sampled_from([0, 1, 5, 999]), min_size=1, max_size=2, unique=True),
)


@given(ROWS, st.randoms())
def test_the_order_of_arrival_never_matters_and_ids_are_unique(rows, random):
    builder = EvidenceBuilder("default", "deterministic")
    for (device, config), units in rows.items():
        builder.saw(device, *units, config=config)
    found = judge(builder.evidence()).findings
    shuffled = random.sample(builder.observations, len(rows))
    assert judge(builder.evidence(observations=shuffled)).findings == found
    assert len({each.id for each in found}) == len(found)


def test_the_ratios_count_only_what_was_compared():
    builder = EvidenceBuilder().saw("c1", 0).saw("n1", 2).saw("n2", 0).saw("n3", 1, 3)
    totals = SweepTotals(DEVICES.values(), "c1")
    totals.add(builder.case, judge(builder.evidence()).observations)
    configs = (ConfigSummary(name="default"),)
    sweep = Sweep(id="s", state=State.RUNNING, created_at=datetime.now(UTC), configs=configs)
    cpu, nvidia = totals.onto(sweep).configs[0].divergence
    assert (cpu.runs_compared, cpu.devices_compared) == (1, 0)
    assert (nvidia.runs_differed, nvidia.runs_compared) == (1, 3)
    assert (nvidia.devices_differed, nvidia.devices_compared) == (1, 2)
    assert nvidia.max_error_units == pytest.approx({"float32": 3})


@pytest.mark.parametrize(
    ("units", "units_without", "severity"),
    [(2000, 1, "warning"), (2000, 2000, "error"), (17 * 8192, 1, "error")],
)
@pytest.mark.parametrize("reference_device", ["c1", "n1"])
def test_tf32_explains_a_mismatch_that_has_no_float64_reference(
    reference_device, units, units_without, severity
):
    builder = EvidenceBuilder(
        traits=Traits(families=("matmul",)),
        read_back={("n1", "default"): {"tf32": True}},
        devices={reference_device: DEVICES[reference_device]} | DEVICES,
    )
    builder.saw("c1", 0).saw("n1", units)
    controls = {Control("n1", "default", "tf32"): builder.observed("n1", units_without)}
    reference = Reference(case="c", check=Check.FORWARD, device="c1", reason="no float64")
    found = judge(builder.evidence(controls=controls, reference=reference)).findings
    (mismatch,) = (each for each in found if each.kind == "device_mismatch")
    assert (mismatch.severity, "tf32=false" in mismatch.message) == (severity, severity != "error")
