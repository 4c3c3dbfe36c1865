"""The op at which two forms part, found from their values."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from samebits.records import Check
from samebits_daemon.messages.explain import Symptom, TraceForms, TraceGradient, TraceWidened
from samebits_daemon.runner.checks.pairs import Place
from samebits_daemon.runner.tracing.cuts import closest
from samebits_daemon.torch_core.errors import UnsupportedError
from tests.invariance import language_models, modules
from tests.invariance.in_process import answer, locate, prepare, try_alone


@torch.library.custom_op("planted::by_size", mutates_args=())
def by_size(x: torch.Tensor, amount: float) -> torch.Tensor:
    """Like a kernel that is chosen by the size of its input."""
    return x * (1 + amount * (x.shape[0] * x.shape[1] % 7))


class After(nn.Module):
    def __init__(self, layer, change):
        super().__init__()
        self.layer, self.change = layer, change

    def forward(self, x):
        return self.change(self.layer(x))


def planted_in(model, path, change):
    model = copy.deepcopy(model)
    model.set_submodule(path, After(model.get_submodule(path), change).eval())
    return model


@pytest.mark.parametrize(
    ("workload", "variant", "name", "module"),
    [
        ("padding_leak", "padding", "aten.native_group_norm", ""),
        ("fourth_row", "batch_5", "aten.cat", "2"),
        ("scaled_in_training", "training", "aten.mul", "2"),
        ("sees_ahead", "cache", ("aten._scaled_dot_product", "aten._safe_softmax"), ""),
        ("no_position_ids", "padding", "aten.embedding", "gpt2.transformer.wpe"),
        ("drops_mask", "padding", "aten._scaled_dot", "bert.encoder.layer.0.attention.self"),
    ],
)
def test_a_broken_invariance_is_laid_to_its_op(workload, variant, name, module):
    op = locate(TraceForms, prepare(workload), variant=variant).first_op
    assert op.name.startswith(name)
    assert op.module == module


@pytest.mark.parametrize("variant", ["batch_3", "padding", "cache"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_fault_is_blamed_and_not_the_rounding_before_it(side, variant):
    path = "transformer.h.1.mlp.act"
    model = planted_in(language_models.gpt2, path, lambda x: by_size(x, 0.1))
    prepared = prepare(model, lambda: language_models.tokens(side), invariant=language_models.EVERY)
    found = locate(TraceForms, prepared, variant=variant)
    assert (found.first_op.name, found.first_op.module) == ("planted.by_size", path)
    assert try_alone(prepared, found.lone).gap > 0.01


def test_one_bit_is_found_and_a_difference_that_is_masked_out_is_not():
    def workload(x, lengths):
        valid = (torch.arange(12) < lengths[:, None])[:, None, : x.shape[-1]]
        unused = x.sum() * 0
        return by_size((x + unused.abs()) * valid, 2.0**-22) * 2

    prepared = prepare(workload, modules.frames, invariant=modules.Padding(dim=-1))
    found = locate(TraceForms, prepared, symptom=Symptom.BITS, variant="padding")
    assert found.first_op.name == "planted.by_size"
    assert "is given agree" in found.note


def test_forms_that_agree_have_no_first_op():
    with pytest.raises(UnsupportedError, match="vanishes under tracing"):
        locate(TraceForms, prepare(torch.neg, modules.rows, invariant="batch"), variant="batch_2")


@settings(max_examples=50)
@given(st.data(), st.permutations(range(4)), st.sampled_from([None, 0, 1, 2]))
def test_a_row_is_found_in_any_layout_of_its_batch(data, order, folded):
    rows, length = data.draw(st.integers(2, 4)), data.draw(st.integers(2, 5))
    row = data.draw(st.integers(0, rows - 1))
    valid = tuple(sorted(data.draw(st.sets(st.integers(0, length - 1), min_size=1))))
    whole = torch.arange(rows * length * 6.0).view(rows, length, 2, 3)
    part = whole[row : row + 1, list(valid)]

    def laid_out(x):
        return x.permute(order) if folded is None else x.permute(order).flatten(folded, folded + 1)

    place = Place(row, rows, (valid,), length)
    assert closest(laid_out(part), laid_out(whole), place)[0] == 0
    assert closest(laid_out(part + 0.5), laid_out(whole), place)[0] > 0


def matrix():
    return torch.randn(4, 8, requires_grad=True)


def test_a_row_that_reads_other_rows_is_laid_to_that_op():
    def workload(x):
        y = x.sin() @ x.new_ones(8, 8)
        return (y - y.mean(0)).cos()

    found = locate(TraceForms, prepare(workload, matrix, batch_dim=0), variant="last_row")
    assert (found.first_op.name, found.first_op.backward) == ("aten.mean", False)


def test_same_as_is_followed_through_other_ops_that_agree():
    def workload(x):
        y = F.softmax(x, -1) * 8
        return F.gelu(y, approximate="tanh").sum(-1)

    def by_hand(x):
        y = 8 * x.exp() / x.exp().sum(-1, keepdim=True)
        return (0.5 * y * (1 + torch.erf(y / 2**0.5))).sum(-1)

    prepared = prepare(workload, matrix, same_as=by_hand)
    found = locate(TraceForms, prepared, variant="same_as", output="output")
    assert found.first_op.name == "aten.gelu"
    assert "aten.erf" in found.note


class Cube(torch.autograd.Function):
    """Its backward pass is right, and its rules for vmap and jvp are not."""

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient

    @staticmethod
    def jvp(ctx, tangent):
        return 2.9 * ctx.saved_tensors[0] ** 2 * tangent

    @staticmethod
    def vmap(info, dims, x):
        return x**3 - x.mean(), dims[0]


@pytest.mark.parametrize(("variant", "code"), [("vmap", "x.mean()"), ("jvp", "return 2.9 *")])
def test_a_wrong_rule_for_a_transform_is_named(variant, code):
    prepared = prepare(lambda x: Cube.apply(x.sin()).tanh(), matrix)
    assert code in locate(TraceForms, prepared, Check.TRANSFORMS, variant=variant).first_op.code


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


def wrong_gradient(function, check=Check.GRADCHECK):
    prepared = prepare(function, matrix)
    return answer(TraceGradient(prepared.case, check, "input 0"), prepared).first_op


def test_a_wrong_backward_pass_is_found_among_right_ones_and_stopped_gradients():
    model = nn.Sequential(
        After(nn.Linear(8, 8), lambda x: x + 9 * (x.sin() - x).detach()),
        After(nn.ReLU(inplace=True), Cube.apply),
        After(nn.Linear(8, 8), Halved.apply),
        nn.LayerNorm(8),
    )
    op = wrong_gradient(model)
    assert (op.name, op.module, op.backward) == ("HalvedBackward", "2", True)


def test_a_nan_gradient_is_laid_to_the_op_that_makes_it():
    op = wrong_gradient(lambda x: torch.where(x > 0, x.sqrt(), x).sin())
    assert (op.name, op.backward) == ("aten.sqrt", True)


class FirstOrderOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    def backward(ctx, gradient):
        return Halved.apply(ctx.saved_tensors[0]).exp() * gradient


def test_a_wrong_second_derivative_is_found():
    op = wrong_gradient(lambda x: FirstOrderOnly.apply(x.sin()), Check.GRADGRADCHECK)
    assert op.name == "HalvedBackward"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda x: x if x.dtype is torch.float64 else x * 1.25, "aten.mul"),
        (lambda x: x + (0.0 if x.dtype is torch.float64 else 0.01), "aten.add"),
    ],
)
def test_code_that_is_right_only_in_float64_is_found(change, name, dtype):
    path = "model.layers.0.mlp.up_proj"
    model = planted_in(language_models.llama, path, change)
    prepared = prepare(model, lambda: language_models.tokens("right"), dtype=dtype)
    op = locate(TraceWidened, prepared, Check.FORWARD, output="output['logits']").first_op
    assert (op.name, op.module) == (name, path)


def test_a_wrong_backward_pass_is_laid_to_its_layer_of_a_language_model():
    path = "transformer.h.0.mlp.c_fc"
    model = planted_in(language_models.gpt2, path, Halved.apply).requires_grad_()
    prepared = prepare(model, lambda: language_models.tokens("right"))
    task = TraceGradient(prepared.case, Check.GRADCHECK, "transformer.wte.weight")
    op = answer(task, prepared).first_op
    assert (op.name, op.module) == ("HalvedBackward", path)


@torch.library.custom_op("planted::ignores_strides", mutates_args=())
def ignores_strides(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided(x.shape, (x.shape[1], 1)).clone()


ignores_strides.register_autograd(lambda _, gradient: ignores_strides(gradient))


@pytest.mark.parametrize(
    ("variant", "output", "backward"),
    [("transposed", "output", False), ("upstream", "gradient of input 0", True)],
)
def test_an_op_that_minds_its_layout_is_named(variant, output, backward):
    prepared = prepare(lambda x: ignores_strides(x.sin()) * 2, matrix)
    op = locate(TraceForms, prepared, variant=variant, output=output).first_op
    assert (op.name, op.backward) == ("planted.ignores_strides", backward)


def test_a_path_that_is_taken_only_when_served_is_named():
    layer = After(nn.Linear(8, 8), lambda x: x if torch.is_grad_enabled() else x.clamp(max=0))
    prepared = prepare(modules.around(layer), modules.rows)
    op = locate(TraceForms, prepared, variant="served").first_op
    assert (op.name, op.module) == ("aten.clamp", "2")


def test_tokens_that_are_routed_to_experts_are_not_compared_by_their_place():
    def experts(x):
        order = x[:, 0, 0].argsort(descending=True)
        return by_size(x[order].sin()[order.argsort()], 0.01)

    prepared = prepare(experts, lambda: torch.arange(12.0).view(3, 2, 2) / 9, invariant="batch")
    assert locate(TraceForms, prepared, variant="batch_3").first_op.name == "planted.by_size"
