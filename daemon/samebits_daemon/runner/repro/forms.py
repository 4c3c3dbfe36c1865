"""The two sides of a `variants` or `transforms` finding, as the bodies of a script's functions."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from samebits.records import Check
from samebits_daemon.model.outputs import gradient_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks import layouts, serving, splitting, transforms, variants
from samebits_daemon.runner.checks.pairs import FormPair
from samebits_daemon.runner.repro.call_writer import CallWriter
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.torch_core.failures import UnsupportedError

Body = list[str]

INPUTS, UPSTREAM, TANGENTS = (f'load("{name}.pt")' for name in ("inputs", "upstream", "tangents"))

# In terms of the function f, its primals x, cotangents v and tangents u.
_AUTOGRAD = "by_autograd(f, x)(*v)"
_LOSS = "lambda *x: sum((out * w.conj()).real.sum() for out, w in zip(f(*x), v))"
_TRANSFORMS = {
    "grad": (f"torch.func.grad({_LOSS}, tuple(range(len(x))))(*x)", _AUTOGRAD),
    "vjp": ("torch.func.vjp(f, *x)[1](v)", _AUTOGRAD),
    "jvp": ("torch.func.jvp(f, x, u)[1]", "torch.autograd.functional.jvp(f, x, u)[1]"),
}
_MAPPED = {
    "vmap": "f, x",
    "vmap_vjp": "_vjp_of(f, len(x)), x + v",
    "vmap_jvp": "_jvp_of(f, len(x)), x + u",
    "vmap_vjp_vjp": "_vjp_of(_vjp_of(f, len(x)), len(x + v)), x + v + u",
    "vmap_jvp_vjp": "_jvp_of(_vjp_of(f, len(x)), len(x + v)), x + v + u + v",
    "vmap_autograd": "by_autograd(f, x), v",
}
_TRANSFORMS |= {name: (f"_vmapped({on})", f"_looped({on})") for name, on in _MAPPED.items()}


def pairs_named(variant: str, check: Check, prepared: PreparedCase) -> Iterable[FormPair]:
    every = transforms.pairs if check is Check.TRANSFORMS else variants.pairs
    return (pair for pair in every(prepared) if pair.name == variant)


def sides(
    source: Source,
    call_writer: CallWriter,
    prepared: PreparedCase,
    check: Check,
    variant: str,
    outputs: Sequence[str],
) -> tuple[Body, Body]:
    """The form, and the plain one. Without `outputs`, they give all of theirs."""
    pair = next(iter(pairs_named(variant, check, prepared)), None)
    if pair is None:
        raise UnsupportedError(f"the case has no form {variant!r}")
    if check is Check.TRANSFORMS:
        return _transformed(source, prepared, pair)
    return _varied(source, call_writer, prepared, variant, outputs or list(pair.plain()))


def _transformed(source: Source, prepared: PreparedCase, pair: FormPair) -> tuple[Body, Body]:
    form, plain = _TRANSFORMS[pair.name]
    expected = pair.plain()
    if pair.name == "jvp" and not _double_backward_gives(prepared, list(expected.values())):
        plain = "by_dual_numbers(f, x, u)"
    source.define("NAMES", f"NAMES = {ExpressionWriter(source)(list(expected))}")

    def body(expression: str) -> Body:
        for name in re.findall(r"\b_\w+", expression):
            source.take(transforms.__name__, name)
        tangents = [f"u = tuple({TANGENTS}.values())"] * bool(re.search(r"\bu\b", expression))
        return ["f, x, v = flattened()", *tangents, f"return dict(zip(NAMES, {expression}))"]

    return body(form), body(plain)


def _double_backward_gives(prepared: PreparedCase, expected: list[Tensor]) -> bool:
    """Where it does not, the sweep has held `jvp` against dual numbers."""
    leaves = prepared.leaves()
    names = list(prepared.upstream_for(prepared.at(prepared.leaves())))

    def function(*primals: Tensor) -> tuple[Tensor, ...]:
        outputs = prepared.at(dict(zip(leaves, primals, strict=True)))
        return tuple(outputs[name].to_dense() for name in names)

    with suppress(RuntimeError, AssertionError):
        given = tuple(leaves.values()), tuple(prepared.weights_for(leaves).values())
        found = torch.autograd.functional.jvp(function, *given)[1]
        torch.testing.assert_close(list(found), expected, equal_nan=True)
        return True
    return False


def _varied(
    source: Source,
    call_writer: CallWriter,
    prepared: PreparedCase,
    variant: str,
    outputs: Sequence[str],
) -> tuple[Body, Body]:
    results, found = variants.plain_parts(prepared)
    differentiates = any(gradient_name(name) in outputs for name in found)

    def evaluated(run: str = "run", inputs: str = INPUTS, upstream: str = UPSTREAM) -> str:
        run = call_writer.with_state(run)
        return (
            f"with_gradients({run}, {inputs}, {upstream})" if differentiates else f"{run}({inputs})"
        )

    plain = [f"return {evaluated()}"]
    if variant in layouts.LAYOUTS:
        layout = ExpressionWriter(source)(layouts.LAYOUTS[variant])
        change = f"t = each_changed({INPUTS}, lambda x: {layout}(x) if x.numel() > 1 else x)"
        return [change, f"return {evaluated(inputs='t')}"], plain
    if variant == "upstream":
        layout = ExpressionWriter(source)(layouts.not_contiguous)
        return [f"return {evaluated(upstream=f'each_changed({UPSTREAM}, {layout})')}"], plain
    if variant == "served":
        source.take(serving.__name__, "as_served")
        return ["with as_served():", f"    return {evaluated()}"], plain
    if variant == "split":
        source.take(splitting.__name__, "Split")
        return ["with Split():", f"    return {evaluated()}"], plain
    if variant == "same_as":
        return [f"return {evaluated(call_writer.same_as())}"], plain

    spelt = ExpressionWriter(source)
    dims, size = variants.batched_inputs(prepared, results)
    row, out_dim = 0 if variant == "first_row" else size - 1, next(iter(dims.values()))
    cuts = {n: dim for n, dim in variants.row_dims(dims, results, found).items() if n in outputs}
    in_batch = [f"return row_of({evaluated()}, {spelt(cuts)}, {row})"]
    if prepared.case.random:
        return [
            "# The row alone would draw other random numbers, so copies of it fill the batch.",
            f"t = filled_with_row({INPUTS}, {spelt(dims)}, {row})",
            f"return row_of({evaluated(inputs='t')}, {spelt(cuts)}, {row})",
        ], in_batch
    alone = [f"t = row_of({INPUTS}, {spelt(dims)}, {row})"]
    if differentiates:
        weighted = [name for name, output in results.items() if output.requires_grad]
        alone += [
            f"upstream = row_of({UPSTREAM}, {spelt(dict.fromkeys(weighted, out_dim))}, {row})"
        ]
    return [*alone, f"return {evaluated(inputs='t', upstream='upstream')}"], in_batch
