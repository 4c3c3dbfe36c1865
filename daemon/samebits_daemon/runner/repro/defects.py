"""The `main` of a script that shows a defect, which needs nothing to compare with."""

from samebits.records import Check
from samebits_daemon.model.cases import Defect, DefectKind
from samebits_daemon.model.outputs import state_name
from samebits_daemon.runner.repro.call_writer import CallWriter
from samebits_daemon.runner.repro.expressions import ExpressionWriter
from samebits_daemon.runner.repro.forms import INPUTS, UPSTREAM, Body
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.torch_core.filling import Filling


def shown(source: Source, call_writer: CallWriter, defect: Defect) -> Body:
    as_code, run = ExpressionWriter(source), call_writer.with_state("run")
    outputs, result = as_code(list(defect.outputs)), f"snapshot({run}({INPUTS}))"
    match defect.kind:
        case DefectKind.NAN:
            if defect.check is Check.BACKWARD:
                result = f"snapshot(backward(run, {INPUTS}, {UPSTREAM}))"
            return [f"return holds_nan({result}, {outputs})"]
        case DefectKind.RANDOM_NUMBERS:
            return [f"return changes(lambda: {result}, 10)"]
        case DefectKind.CHANGED_STATE:
            names = as_code({name: state_name(name) for name in defect.tensors})
            return [
                f"before, after, names = snapshot({INPUTS}), {result}, {names}",
                "now = {name: after.get(names[name], before[name]) for name in names}",
                "return differs(now, before, names)",
            ]
    inputs = INPUTS
    if held := [name for name in defect.tensors if not name.startswith("input ")]:
        inputs += f" | {{name: captured.tensors[name] for name in {as_code(held)}}}"
    return [
        "def filled_with(value):",
        f"    with {call_writer.support.imported(Filling)}(value):",
        f"        return snapshot({run}({inputs}))",
        "",
        f"zeroed, names = filled_with(0.0), {outputs}",
        "others = (filled_with(value) for value in (math.nan, 3.0))",
        "return holds_nan(zeroed, names) or any(differs(x, zeroed, names) for x in others)",
    ]
