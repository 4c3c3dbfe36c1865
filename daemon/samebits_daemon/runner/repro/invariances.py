"""The two sides of a form that `invariant=` declared, as the bodies of a script's functions."""

from samebits._invariances import Batch, Cache, Padding
from samebits.records import Check
from samebits_daemon.model.forms import batch_size, form_of
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.repro import settings
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.runner.repro.support import Support
from samebits_daemon.torch_core.captured import module_state
from samebits_daemon.torch_core.checks import serving
from samebits_daemon.torch_core.checks.batches import Batched
from samebits_daemon.torch_core.checks.invariance import (
    InBatches,
    TokenByToken,
    Unpadded,
    without_cache,
)
from samebits_daemon.torch_core.checks.training import in_mode, without_dropout


def invariance_sides(
    source: Source, support: Support, prepared: PreparedCase, variant: str
) -> tuple[list[str], list[str]]:
    declared, as_code = prepared.workload.invariances[form_of(variant)], ExpressionWriter(source)
    _write_batched(source, support, prepared)
    modules = "captured.modules.values()" if prepared.workload.captured else "[]"
    if not isinstance(declared, Batch | Padding | Cache):
        mode, outputs = support.imported(in_mode), support.imported(without_cache)
        training, inference = (
            [
                f"batch = batched(lambda: {mode}({modules}, {training=}))",
                f"return {outputs}(batch(batch.given))",
            ]
            for training in (True, False)
        )
        return training, inference

    source.take(serving.__name__, "as_served")
    modes = "as_served"
    if prepared.case.random:
        modes += f", lambda: {support.imported(without_dropout)}({modules})"
    if isinstance(declared, Batch):
        forms, options = support.imported(InBatches), {}
    else:
        forms = support.imported(Unpadded if isinstance(declared, Padding) else TokenByToken)
        options = {name: value for name, value in vars(declared).items() if value is not None}
    made = f"{forms}({', '.join([f'batched({modes})', *as_code.arguments((), options)])})"
    return [f"return {made}.form({batch_size(variant) or ''})"], [f"return {made}.plain()"]


def _write_batched(source: Source, support: Support, prepared: PreparedCase) -> None:
    workload, (sample, tensors) = prepared.workload, prepared.inputs.by_name()
    as_code, parts = (
        ExpressionWriter(source, tensors),
        workload.call_parts(prepared.case, Check.VARIANTS),
    )
    function = "workload"
    if module_state(parts.function) and not parts.bound:
        state = f"{{name: t[name] for name in {as_code(sorted(workload.own_state))}}}"
        function = f"lambda *a, **k: torch.func.functional_call(workload, {state}, a, k)"
    lines = []
    if prepared.flags.get("compile"):
        function = settings.compiled(function, prepared.flags)
        lines += ["torch._dynamo.config.recompile_limit = 256  # each shape is compiled anew"]
    contexts = [] if prepared.device.type == "cpu" else ["default_device(DEVICE)"]
    if (dtype := prepared.flags.get("autocast", "off")) != "off":
        contexts += [f"torch.autocast(DEVICE.type, torch.{dtype})"]
    given = ", ".join(map(as_code, (sample.args, sample.kwargs, workload.batch_dim)))
    source.imports.add("from contextlib import ExitStack")
    lines += [
        't = load("inputs.pt")',
        f"function = {function}",
        "",
        "def call(*args, **kwargs):",
        *["    captured.bind(t)"] * bool(workload.captured),
        f"    with {', '.join(['ExitStack() as stack', *contexts])}:",
        "        for mode in modes:",
        "            stack.enter_context(mode())",
        "        return function(*args, **kwargs)",
        "",
        f"return {support.imported(Batched)}(call, workload, {given})",
    ]
    body = (f"    {line}".rstrip() for line in lines)
    source.define("batched", "\n".join(["def batched(*modes):", *body]))
