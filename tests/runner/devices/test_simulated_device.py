"""One real sweep of a CPU and five cards of a PrivateUse1 device."""

from pathlib import Path

import pytest

from tests.runner.devices.command import samebits, simulated
from tests.sweeping import having

pytestmark = pytest.mark.slow

CARDS = ("frail", "sound", "wrong", "narrow", "dead")


@pytest.fixture(scope="module")
def swept():
    return samebits(
        *("run", Path(__file__).with_name("workloads.py"), "--config", "default"),
        *("--check", "forward", "--check", "backward", "--check", "gradcheck"),
        *("--processes", 1, "--json", "--observations"),
        environment=simulated(*CARDS) | {"NODE_NAME": "n"},
    )


def card(trait):
    return f"sim:n/{CARDS.index(trait)}"


def outcomes(swept, trait, workload):
    seen = having(swept.observations, workload, device=card(trait))
    return {each.check: (each.status, each.reason) for each in seen}


def test_cards_without_uuids_stay_apart_and_a_dead_one_hides_no_other(swept):
    assert [each.id for each in swept.devices] == ["cpu:n", *map(card, CARDS[:4])]
    assert [each.features for each in swept.devices[1:]] == [["float64"]] * 3 + [[]]
    (problem,) = swept.sweep["problems"]
    assert problem.startswith("Node n cannot use its sim card 4: RuntimeError: the card has fallen")


def test_a_sound_card_passes_every_check(swept):
    seen = having(swept.observations, None, device=card("sound"))
    assert {each.check for each in seen} == {"forward", "backward", "gradcheck"}
    assert {(each.status, each.reason) for each in seen} == {("ok", "")}
    assert not [each.message for each in swept.findings if each.devices[0] == card("sound")]


def test_observations_carry_flags_and_the_measured_tolerance(swept):
    assert len(swept.observations) == swept.coverage["planned"]
    (seen,) = having(swept.observations, "a_layer", device=card("sound"), check="gradcheck")
    assert (seen.nondet_tol, seen.flags["deterministic"]) == (0.0, False)


def test_a_wrong_kernel_is_inaccurate_and_its_card_suspect(swept):
    errors = having(swept.findings, None, severity="error")
    assert {(each.workload, each.devices[0]) for each in errors} == {("b_sigmoid", card("wrong"))}
    assert {each.kind for each in having(errors, None, check="forward")} == {
        "inaccurate",
        "suspect_device",
    }
    assert swept.status == 1


def test_without_float64_gradients_are_still_held_against_the_cpus(swept):
    status, reason = outcomes(swept, "narrow", "a_layer")["gradcheck"]
    assert status == "unsupported"
    assert "float64" in reason
    (backward,) = having(swept.observations, "a_layer", device=card("narrow"), check="backward")
    assert backward.status == "ok"
    assert 0 < backward.error_units < 16


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        ("c_poison", "RuntimeError: sim error: an assertion failed in a kernel"),
        ("e_late_poison", "RuntimeError: sim error: a kernel wrote out of bounds"),
        ("f_memory", "out of memory: sim tried to allocate 80 GiB"),
    ],
)
def test_a_mishap_is_an_error_that_names_its_cause(swept, workload, reason):
    status, found = outcomes(swept, "frail", workload)["forward"]
    assert (status, found[: len(reason)]) == ("error", reason)


def test_each_mishap_costs_one_case(swept):
    assert swept.coverage["error"] == 3
    for workload in ("d_after_poison", "g_after_memory", "l_after_fallback"):
        assert outcomes(swept, "frail", workload) == {"forward": ("ok", "")}


@pytest.mark.parametrize("workload", ["h_fallback", "i_fallback_silenced"])
def test_a_fall_back_to_the_cpu_is_unsupported_every_time(swept, workload):
    gap = ("unsupported", "aten::atan fell back to the CPU")
    assert outcomes(swept, "frail", workload) == {"forward": gap}


@pytest.mark.parametrize(
    ("workload", "op"),
    [("j_fallback_in_backward", "tanh_backward"), ("k_fallback_past_python", "softplus_backward")],
)
def test_a_fall_back_on_autograds_thread_is_seen(swept, workload, op):
    gap = ("unsupported", f"aten::{op} fell back to the CPU")
    expected = {"forward": ("ok", ""), "backward": gap, "gradcheck": gap}
    assert outcomes(swept, "frail", workload) == expected
