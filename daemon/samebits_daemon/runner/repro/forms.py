"""The two sides of a `variants` or `transforms` finding, as the bodies of a script's functions."""

from collections.abc import Sequence
from functools import partial

from samebits.records import Check
from samebits_daemon.model.forms import INVARIANCES, form_of
from samebits_daemon.model.outputs import gradient_name
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks import variants
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.checks.pairs import FormPair
from samebits_daemon.runner.repro.call_writer import CallWriter
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.invariances import invariance_sides
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.torch_core.checks import layouts, serving, splitting
from samebits_daemon.torch_core.checks.transforms import Side, transform_sides
from samebits_daemon.torch_core.errors import UnsupportedError

Body = list[str]

INPUTS, UPSTREAM, TANGENTS = (f'load("{name}.pt")' for name in ("inputs", "upstream", "tangents"))


def sides(
    source: Source,
    call_writer: CallWriter,
    prepared: PreparedCase,
    check: Check,
    variant: str,
    outputs: Sequence[str],
) -> tuple[Body, Body]:
    """The form, and the plain form. If `outputs` is empty, they return all their outputs."""
    pair = pair_named(prepared, check, variant)
    if check is Check.TRANSFORMS:
        return _transformed(source, prepared, pair)
    if check is Check.VARIANTS and form_of(variant) in INVARIANCES:
        return invariance_sides(source, call_writer.support, prepared, variant)
    if check is Check.VARIANTS:
        return _varied(source, call_writer, prepared, variant, outputs or list(pair.plain()))
    raise UnsupportedError(f"a reproducer cannot be written for the {check} check")


def _transformed(source: Source, prepared: PreparedCase, pair: FormPair) -> tuple[Body, Body]:
    as_code = ExpressionWriter(source)
    source.define("NAMES", f"NAMES = {as_code(list(pair.plain()))}")

    def body(side: Side) -> Body:
        functions = [side.func, *side.args] if isinstance(side, partial) else [side]
        for each in functions:
            source.take(each.__module__, each.__name__)
        callee, *given = (each.__name__ for each in functions)
        return [
            "# The workload, its inputs, cotangents for its outputs, and tangents for its inputs.",
            f"f, x, v, u = flat_problem({INPUTS}, {UPSTREAM}, {TANGENTS})",
            f"return dict(zip(NAMES, {callee}({', '.join([*given, 'f, x, v, u'])})))",
        ]

    form, plain = transform_sides(bool(prepared.case.irregular))[pair.name]
    return body(form), body(plain)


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

    as_code = ExpressionWriter(source)
    dims, size = variants.batched_inputs(prepared, results)
    row, out_dim = 0 if variant == "first_row" else size - 1, next(iter(dims.values()))
    cuts = {n: dim for n, dim in variants.row_dims(dims, results, found).items() if n in outputs}
    in_batch = [f"return row_of({evaluated()}, {as_code(cuts)}, {row})"]
    if prepared.case.random:
        return [
            "# The row alone would draw other random numbers, so copies of it fill the batch.",
            f"t = row_of({INPUTS}, {as_code(dims)}, {row}, repeated=True)",
            f"return row_of({evaluated(inputs='t')}, {as_code(cuts)}, {row})",
        ], in_batch
    alone = [f"t = row_of({INPUTS}, {as_code(dims)}, {row})"]
    if differentiates:
        weighted = [name for name, output in results.items() if output.requires_grad]
        alone += [
            f"upstream = row_of({UPSTREAM}, {as_code(dict.fromkeys(weighted, out_dim))}, {row})"
        ]
    return [*alone, f"return {evaluated(inputs='t', upstream='upstream')}"], in_batch
