"""A card's own kernels raise no false error, and hide no planted fault."""

from tests.hardware.sweeps import LAYERS, errors, findings_of, only, sweep
from tests.known_cases import WORKLOADS as KNOWN
from tests.sweeping import having

DEFAULT_CHECKS = ("forward", "backward", "gradcheck")


def test_everyday_layers_pass_with_tf32_on_or_off(cards):
    swept = sweep(suite=LAYERS, configs=("default", "tf32"), checks=DEFAULT_CHECKS)
    assert errors(swept) == []
    assert swept.status == 0, swept.gaps
    for card in (card for card in cards if "tf32" in card.features):
        (mismatch,) = findings_of(
            swept, card, "without_float64", kind="device_mismatch", config="tf32"
        )
        assert "tf32=false" in mismatch.message


def test_correct_workloads_that_look_like_faults_pass(card):
    swept = sweep(suite=KNOWN / "harmless.py", checks=DEFAULT_CHECKS, devices=[card])
    assert errors(swept) == []
    assert swept.status == 0, swept.gaps


def test_captured_weights_move_to_the_card(card):
    names = ("plain", "recurrent", "tokens", "checkpointed", "custom", "train", "wrong_*")
    swept = sweep(*names, suite=KNOWN / "captured.py", checks=DEFAULT_CHECKS, devices=[card])
    assert {(each.status, each.reason) for each in swept.observations} == {("ok", "")}
    wrong = {each.workload for each in findings_of(swept, card, severity="error")}
    assert wrong == {"wrong_weight_gradient", "wrong_redraw", "wrong_form"}


def test_planted_faults_are_found(card):
    inaccurate = {"ten_bit_matmul", "inflated_matmul", "dead_max_pool", "dropped_round_trip"}
    inaccurate |= {"wrong_singular_vectors", "wrong_argmax", "overflowing_norm"}
    gradients = {"zero_gradient", "double_gradient", "slightly_off_gradient"}
    gradients |= {"zero_gradient_behind_relu", "zero_gradient_of_a_tiny_mean"}
    names = (*inaccurate, *gradients, "right_gradient")
    swept = sweep(*names, suite=KNOWN / "faults.py", checks=DEFAULT_CHECKS, devices=[card])
    assert {(f.workload, f.kind) for f in findings_of(swept, card, severity="error")} == {
        *((name, "inaccurate") for name in inaccurate),
        *((name, "gradcheck_failed") for name in gradients),
    }


def test_tf32_under_transforms_is_no_error(tf32_cards):
    card, names = tf32_cards[0], ("matmul", "linear", "conv2d", "conv_transpose2d")
    options = {"configs": ("tf32",), "checks": ("transforms",), "more": ("--dtype=float32",)}
    swept = sweep(*names, suite="quick", devices=[card], **options)
    assert errors(swept) == []
    assert (swept.status, swept.coverage["ok"]) == (0, len(names))


def test_grouped_16_bit_convolutions_agree_with_their_groups(card):
    narrow = ("--dtype=float16", "--dtype=bfloat16")
    names = ("conv*grouped*", "conv2d_depthwise")
    swept = sweep(*names, suite="quick", checks=("variants",), devices=[card], more=narrow)
    assert errors(swept) == []
    assert {(each.status, each.reason) for each in swept.observations} == {("ok", "")}


def test_inductors_deterministic_mode_ends_a_compiled_race(card):
    configs = ("compiled", "compiled_deterministic")
    swept = sweep("atomic_adds", configs=configs, devices=[card], repeats=10, processes=2)
    assert findings_of(swept, card, kind="nondeterministic", config="compiled")
    steady = only(swept, "atomic_adds", card, "compiled_deterministic")
    assert (steady.status, len(steady.digests)) == ("ok", 1)
    assert steady.flags["inductor_deterministic"] is True


def test_a_second_sweep_shows_no_drift(card):
    options = {"suite": LAYERS, "checks": ("forward", "backward"), "devices": [card]}
    first = sweep(**options)
    second = sweep(**options, more=("--baseline", first.sweep["id"]))
    assert second.diff["compared"] == second.coverage["planned"]
    assert [each.message for each in having(second.findings, None, kind="drift")] == []


def test_opinfo_samples_that_need_a_cpu_are_no_errors(card):
    names, checks = ("tensor_split", "linalg.lstsq"), ("forward", "backward")
    swept = sweep(*names, suite="opinfo", checks=checks, devices=[card], more=("--dtype=float32",))
    assert swept.status == 0, (errors(swept), swept.gaps)
    assert {each.status for each in having(swept.observations, "tensor_split")} == {"ok"}
    assert having(swept.observations, "linalg.lstsq", status="ok")
