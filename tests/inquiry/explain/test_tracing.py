"""The first op, from real traces made in this process."""

import itertools
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from samebits._workload import Declaration
from samebits_daemon.inquiry.explain import first_op
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.runner.tracing.op_accuracy import OpAccuracy
from samebits_daemon.runner.tracing.workload_tracer import WorkloadTracer
from samebits_daemon.suites.workload import Sample, from_declaration
from tests.inquiry.explain.models import Transformer

TICKS = itertools.count(1)
SHARED = torch.Generator().manual_seed(0)


@torch.library.custom_op("planted::wobble", mutates_args=())
def wobble(x: torch.Tensor) -> torch.Tensor:
    """Stands in for a race, and differs in every call."""
    return x + (x * next(TICKS)).sin() / 10


@torch.library.custom_op("planted::wobble_", mutates_args=("x",))
def wobble_(x: torch.Tensor) -> None:
    x += next(TICKS) / 1000


@torch.library.custom_op("planted::with_scratch", mutates_args=())
def with_scratch(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clone(), torch.full((4,), next(TICKS))


@torch.library.custom_op("planted::coarse", mutates_args=())
def coarse(x: torch.Tensor) -> torch.Tensor:
    return x * (1.001 if x.dtype == torch.float32 else 1.0)


torch.library.define("planted::attend", "(Tensor x) -> (Tensor output, Tensor philox_seed)")


@torch.library.impl("planted::attend", "default")
def attend(x):
    """Like fused attention without dropout, which returns a seed that it never sets."""
    return x.sin(), torch.tensor([next(TICKS)])


@torch.library.custom_op("planted::attend_backward", mutates_args=())
def attend_backward(gradient: torch.Tensor, seed: torch.Tensor) -> torch.Tensor:
    return gradient + next(TICKS)


torch.library.register_autograd(
    "planted::attend",
    lambda ctx, gradient, _: attend_backward(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output[1]),
)


def trace(function, *, backward=False, within=None, audit=None):
    x = torch.rand(2, 8, 16, generator=torch.Generator().manual_seed(0)).requires_grad_(backward)
    workload = from_declaration(Declaration("traced", function, tuple, ()))
    tracer = WorkloadTracer(audit)
    torch.default_generator.manual_seed(0)
    with within or nullcontext(), tracer:
        result = tracer.follows(workload.function(None, None))(Sample((x,)))
        if backward:
            (result,) = torch.autograd.grad(result, x, torch.ones_like(result).cumsum(-1))
    return tracer.take([result])


def trace_result(function, **options):
    return first_op.between(trace(function, **options), trace(function, **options), ("a", "b"))


def test_an_op_that_differs_is_named_with_its_line_and_not_those_that_inherit_it():
    def workload(x):
        y = x.sin().mT
        return wobble(y).cos().sum()

    op = trace_result(workload).first_op
    assert (op.name, op.backward, op.module) == ("planted.wobble", False, "")
    assert op.code == "return wobble(y).cos().sum()"
    assert op.source == f"{__file__}:{workload.__code__.co_firstlineno + 2}"


def fills_in_parts(x):
    out = torch.empty(3, 16)
    out[0] = wobble(x[0, 0])
    out[1] = x[0, 1]
    torch.sin(x[0, 2], out=out[2])
    return out.sum()


def changes_a_view(x):
    y = x.clone()
    wobble_(y[1])
    y[0].mul_(2)
    return y.exp()


def discards(x):
    wobble_(x.clone())
    return wobble(with_scratch(x)[0])


def draws(x):
    return wobble(F.dropout(x) + torch.randn_like(x) + torch.empty_like(x).normal_())


def passes_through_python(x):
    return x * wobble(x).sum().item()


def branches(x):
    y = wobble(x)
    return y.sin() if next(TICKS) % 4 < 2 else y.cos().exp()


@pytest.mark.parametrize(
    "workload", [fills_in_parts, changes_a_view, discards, draws, passes_through_python, branches]
)
def test_no_bystander_is_blamed(workload):
    name = "planted.wobble_" if workload is changes_a_view else "planted.wobble"
    assert trace_result(workload).first_op.name == name


@pytest.mark.parametrize(
    ("workload", "cause", "named"),
    [
        (lambda x: x + torch.rand(16, generator=SHARED), "random_numbers", "aten.rand"),
        (lambda x: x.sin() * next(TICKS), "outside_torch", "aten.mul"),
        (lambda x: x.sin() + torch.tensor(next(TICKS)), "outside_torch", "aten.lift_fresh"),
    ],
)
def test_a_difference_that_no_op_makes_is_laid_to_the_op_that_receives_it(workload, cause, named):
    found = trace_result(workload)
    assert (found.first_op.name, found.cause) == (named, cause)
    assert f"{named} at {__file__}:" in found.note


def test_an_unset_seed_does_not_move_the_blame_from_the_backward_op_to_the_forward_op():
    op = trace_result(lambda x: torch.ops.planted.attend(x)[0], backward=True).first_op
    assert (op.name, op.backward) == ("planted.attend_backward", True)


def test_a_write_from_outside_torch_is_seen():
    def workload(x):
        y = x.sin()
        y.numpy()[0] = next(TICKS)
        return y.cos()

    assert "aten.cos at" in trace_result(workload).note


def test_it_says_when_tracing_hides_uninitialised_memory():
    found = trace_result(lambda x: x + torch.empty(16))
    assert found.first_op is None
    assert "vanishes under tracing" in found.note
    assert f"`empty` returns at {__file__}:" in found.note


class WobblyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return wobble(gradient)


class Planted(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def planted(function):
    return Transformer(lambda: Planted(function))


def test_modules_are_named_from_the_variable_that_holds_them():
    model = planted(wobble)

    def by_blocks(x):
        for block in model.blocks:
            x = block(x)
        return x

    assert trace_result(model).first_op.module == "blocks.1.mixer"
    assert trace_result(lambda x: model(x).sum()).first_op.module == "model.blocks.1.mixer"
    assert trace_result(by_blocks).first_op.module == "model.blocks.1.mixer"
    assert trace_result(lambda x: Planted(wobble)(x)).first_op.module == "Planted"


@pytest.mark.parametrize("recomputed", [False, True])
def test_a_backward_pass_that_the_user_wrote_gives_its_own_line(recomputed):
    model = planted(WobblyBackward.apply)
    workload = (lambda x: checkpoint(model, x, use_reentrant=False)) if recomputed else model
    op = trace_result(workload, backward=True).first_op
    assert (op.name, op.backward, op.code) == ("planted.wobble", True, "return wobble(gradient)")
    assert op.module.endswith("blocks.1.mixer")


def test_a_fused_op_is_named_rather_than_the_first_of_its_parts():
    model = Transformer()
    fused, parts = (
        trace(model, within=sdpa_kernel(kernel))
        for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH)
    )
    assert len(parts.chunk.ops) > len(fused.chunk.ops)
    for found in (
        first_op.between(fused, parts, ("flash", "math")),
        first_op.between(parts, fused, ("math", "flash")),
    ):
        assert "flash_attention" in found.first_op.name
        assert found.first_op.module == "blocks.0.attention"
        assert "math ran aten.mul" in found.note


def test_other_ops_that_give_the_same_bits_are_passed_over():
    def workload(x, doubling):
        return wobble(doubling(x).sin())

    one, other = (
        trace(lambda x, doubling=doubling: workload(x, doubling))
        for doubling in (lambda x: x * 2, lambda x: -(-x - x).mT.contiguous().mT)
    )
    found = first_op.between(one, other, ("a", "b"))
    assert (found.first_op.name, found.note) == ("planted.wobble", "")


def test_results_differ_in_order_and_signs_but_not_in_layout_or_the_bits_of_a_nan():
    def result(tensor):
        return WorkloadTracer().take([tensor]).result

    x = torch.arange(12.0).view(3, 4)
    same = (x.t().contiguous().t(), torch.stack([x] * 9, -1)[..., 0])
    assert {result(each) for each in same} == {result(x)}
    z = torch.complex(x, x)
    others = (x, x.flip(0), x.t(), x.view(4, 3), x.view(torch.int32), x * 0, x * -0.0, z, z.conj())
    assert len({result(each) for each in (*others, x.to_sparse(), (-x).to_sparse())}) == 11
    nan = torch.tensor([float("nan")])
    assert result(nan) == result(-nan)


def test_an_audit_names_the_op_that_is_wrong_on_its_own_inputs():
    def workload(x):
        coarse(x.cos())  # unused
        return coarse(x.sin()).exp()

    found = first_op.audited(trace(workload, audit=OpAccuracy(RoundingLimits(256, 8))))
    assert (found.first_op.name, found.first_op.code) == (
        "planted.coarse",
        "return coarse(x.sin()).exp()",
    )


def test_an_audit_blames_no_sound_op():
    model = Transformer()

    def workload(x):
        y = model(F.dropout(x)).half().float()
        cancelled = torch.cat([y, -y]).flatten().sum()
        return torch.linalg.inv(y[0, :, :8] + cancelled).tan()

    found = first_op.audited(
        trace(workload, backward=True, audit=OpAccuracy(RoundingLimits(256, 8)))
    )
    assert found.first_op is None
    assert "no single op" in found.note
