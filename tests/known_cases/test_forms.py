import pytest

from tests.known_cases import WORKLOADS, given
from tests.sweeping import sweep

FORMS = WORKLOADS / "forms.py"
RIGHT = ["matmul", "conv", "grouped", "grouped_no_bias", "module", "square", "all_batched"]
RIGHT += ["columns", "same", "complex", "one_layout", "by_strides", "branches", "right_function"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("forms")


@pytest.fixture(scope="module")
def swept(home):
    checks = ("gradcheck", "gradgradcheck", "transforms", "variants")
    return sweep(home, FORMS, configs=("default",), checks=checks, repeats=1, processes=1)


@pytest.mark.parametrize("workload", RIGHT)
def test_right_forms_raise_no_alarm(swept, workload):
    if workload != "by_strides":
        assert {each.status for each in swept.observations(workload)} == {"ok"}
    assert swept.alarms(workload) == []


CONV = "x, w = image_and_kernel(); whole = torch.conv2d(x, w)\n"


@pytest.mark.parametrize(
    ("workload", "variant", "agree"),
    [
        ("matmul", "first_row", "a, b = matrices(); sides = a[:1] @ b, (a @ b)[:1]"),
        ("conv", "first_row", CONV + "sides = torch.conv2d(x[:1], w), whole[:1]"),
        (
            "conv",
            "channels_last",
            CONV + "last = torch.channels_last\n"
            "sides = torch.conv2d(x.to(memory_format=last), w.to(memory_format=last)), whole",
        ),
        (
            "grouped_no_bias",
            "split",
            "x, w = uniform(0, 2, 4, 6, 6), uniform(1, 4, 2, 3, 3)\n"
            "parts = map(torch.conv2d, x.chunk(2, 1), w.chunk(2))\n"
            "sides = torch.conv2d(x, w, groups=2), torch.cat(list(parts), 1)",
        ),
    ],
    ids=["matmul row", "conv row", "channels last", "groups"],
)
def test_a_form_changes_the_bits_only_by_rounding(swept, workload, variant, agree):
    given("the forms differ", f"torch.set_num_threads(2)\n{agree}\nprint(not torch.equal(*sides))")
    (found,) = swept.findings(workload, variant=variant, dtype="float32")
    assert (found.kind, found.severity) == ("variant_mismatch", "info")
    assert 0 < found.max_abs < 1e-4


@pytest.mark.parametrize(
    ("workload", "variants", "where"),
    [
        ("not_same", {"same_as"}, ""),
        ("ignores_strides", {"upstream"}, "gradient of input 0"),
        ("other_gradient", {"same_as"}, "gradient of input 0"),
        ("leaks_between_rows", {"first_row", "last_row"}, ""),
        ("minds_its_layout", {"transposed", "strided"}, ""),
        ("minds_its_alignment", {"misaligned"}, "output"),
    ],
)
def test_a_wrong_variant_is_named(swept, workload, variants, where):
    found = swept.findings(workload, check="variants", severity="error")
    assert {each.variant for each in found} == variants
    assert all(each.kind == "variant_mismatch" and where in each.message for each in found)


def test_a_wrong_transform_rule_is_named(swept):
    assert [each.variant for each in swept.findings("wrong_jvp", severity="error")] == ["jvp"]
    assert "vmap" in {each.variant for each in swept.findings("wrong_vmap", severity="error")}


def test_a_wrong_second_derivative_fails_gradgradcheck_alone(swept):
    found = swept.findings("wrong_second_order", kind="gradcheck_failed")
    assert [each.check for each in found] == ["gradgradcheck"]


def test_a_backward_marked_once_differentiable_is_not_blamed(swept):
    (observed,) = swept.observations("once", check="gradgradcheck")
    assert (observed.status, swept.findings("once", check="gradgradcheck")) == ("unsupported", [])


def test_forms_that_could_not_run_are_named(swept):
    assert (
        "transposed could not run" in swept.observations("one_layout", check="variants")[0].reason
    )
    assert "vmap could not run" in swept.observations("branches", check="transforms")[0].reason
    assert swept.observations("right_function", check="transforms")[0].reason == ""
    (observed,) = swept.observations("by_strides", check="variants")
    assert (observed.status, observed.reason) == ("ok", "")
    assert any("Some forms could not run" in note for note in swept.report.sweep.notes)


def test_a_batch_dim_that_does_not_fit_is_an_error(swept):
    (observed,) = swept.observations("has_no_rows", check="variants")
    assert observed.status == "error"
    assert "batch_dim=0 does not fit" in observed.reason


def test_gradgradcheck_honours_nondet_tol_and_reports_what_was_needed(home):
    configs = ("threads=4", "nondet_tol=0.01,threads=4")
    request = {"match": ("racy_twice",), "checks": ("gradgradcheck",), "processes": 1}
    swept = sweep(home, FORMS, configs=configs, repeats=100, **request)
    assert [(f.kind, f.config) for f in swept.findings()] == [("not_reentrant", "threads=4")]
    assert all(0 < each.nondet_tol < 0.01 for each in swept.observations())


def test_autocast_explains_its_own_error_and_no_other(home):
    (home / "cast.py").write_text(
        "import torch, samebits\n"
        "inputs = lambda: (torch.randn(64, 64).requires_grad_(), torch.randn(64, 64))\n"
        "samebits.workload(inputs=inputs, name='right')(lambda a, b: (a @ b).relu() @ b)\n"
        "samebits.workload(inputs=inputs, name='wrong')(lambda a, b: a @ b * a.element_size())\n"
    )
    checks = ("forward", "backward")
    swept = sweep(home, home / "cast.py", configs=("autocast=bf16",), checks=checks, processes=1)
    (found,) = swept.findings("right", check="backward")
    assert found.severity == "warning"
    assert "goes away with autocast=off" in found.message
    assert {each.severity for each in swept.findings("wrong")} == {"error"}


@pytest.mark.parametrize(
    ("workload", "text"),
    [
        (
            "counts",
            ", count_with_zeros, differs from it in output, 5 for 4: rounding cannot explain",
        ),
        ("not_same", "its same_as function, gelu, differs"),
        ("other_gradient", "its same_as function, the lambda at forms.py:"),
    ],
)
def test_a_mismatch_names_the_other_function(swept, workload, text):
    (found,) = swept.findings(workload, variant="same_as")
    assert text in found.message
