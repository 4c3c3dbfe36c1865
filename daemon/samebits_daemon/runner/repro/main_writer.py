"""Writes a script's `main`, which returns whether the finding shows, and the data that it loads."""

from contextlib import suppress
from dataclasses import replace

import torch

from samebits.records import Check, Kind
from samebits_daemon.messages.repro import ScriptSpec
from samebits_daemon.model.checks import GRADCHECKS, PAIRED
from samebits_daemon.model.evidence import LocalTest
from samebits_daemon.runner.case.prepared_case import NO_MODE, PreparedCase
from samebits_daemon.runner.checks.gradcheck import widened_up_to
from samebits_daemon.runner.repro import defects, forms
from samebits_daemon.runner.repro.call_writer import CallWriter
from samebits_daemon.runner.repro.expressions import ExpressionWriter, literal
from samebits_daemon.runner.repro.forms import INPUTS, TANGENTS, UPSTREAM, Body
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.torch_core.autograd import as_gradients
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.checks.derivatives import Gradcheck
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.widening import Widened, float64_default, widen

_RUNS, _PROCESSES = 100, 8
_LOCAL_TESTS = {
    LocalTest.ELEMENTS: ("the worst element's error", "errors.abs().max()"),
    LocalTest.SLICE: ("the mean error of the worst slice", "errors.abs().sum()"),
    LocalTest.SCALE: ("the bias", "errors.sum().abs()"),
    LocalTest.OFFSET: ("the bias", "errors.sum().abs()"),
}
_HAND_OVER = ["if SECOND_PROCESS:", "    return hand_over(snapshot(result()))"]


class MainWriter:
    def __init__(
        self,
        source: Source,
        call_writer: CallWriter,
        prepared: PreparedCase,
        check: Check,
        spec: ScriptSpec,
    ) -> None:
        self._source, self._call_writer, self._prepared = source, call_writer, prepared
        self._check, self._spec = check, spec
        traits = prepared.case.traits
        # As in a sweep, an op's right answers are made the same only when a distance is measured.
        chooses = traits and traits.not_unique and (spec.limits or check in PAIRED)
        compiles = any((flags or {}).get("compile") for flags in (spec.flags, spec.other_flags))
        self._canonical = bool(chooses) and not compiles

    def write(self) -> None:
        if self._spec.defect:
            main = defects.shown(self._source, self._call_writer, self._spec.defect)
        elif self._check in GRADCHECKS:
            main = self._gradient_check()
        elif self._spec.kind is Kind.NONDETERMINISTIC:
            main = self._repeated()
        else:
            main = self._compared()
        self._function("main", main)

    def data(self, text: str) -> dict[str, Tensors]:
        """The files that a script with this text loads."""
        prepared, files = self._prepared, {"inputs.pt": self._call_writer.tensors}
        if UPSTREAM in text:
            files["upstream.pt"] = prepared.upstream_for(prepared.at(prepared.leaves()))
        if TANGENTS in text:
            files["tangents.pt"] = as_gradients(prepared.weights_for(prepared.leaves()))
        if '"expected.pt"' in text:
            stored = unpack_result(self._spec.other)
            files["expected.pt"] = {
                name: _tensor(stored[name].data, stored[name].dtype).reshape(stored[name].shape)
                for name in self._spec.outputs
            }
        if '"weights.pt"' in text:
            limits = self._spec.limits.items()
            files["weights.pt"] = {name: _tensor(each.weights, "float64") for name, each in limits}
        return {
            file: {name: t if t.is_cpu else t.cpu() for name, t in tensors.items()}
            for file, tensors in files.items()
        }

    def _function(self, name: str, body: Body) -> None:
        self._source.define(name, "\n    ".join([f"def {name}():", *body]))

    def _under(self, mode: type, dtype: str, body: Body) -> Body:
        opening = f"with {self._call_writer.support.imported(mode)}({literal(dtype)}):"
        return [opening, *(f"    {line}" for line in body)]

    def _side(self, name: str, body: Body) -> None:
        if self._canonical:
            why = "# An op in it has several right answers. This brings each to the same one."
            body = [why, *self._under(Canonical, self._prepared.case.dtype, body)]
        self._function(name, body)

    def _evaluated(self, run: str, inputs: str) -> Body:
        if self._check is Check.FORWARD:
            return [f"return {self._call_writer.with_state(run)}({inputs})"]
        return [f"return backward({run}, {inputs}, {UPSTREAM})"]

    def _write_result(self) -> Body:
        """Defines `result`. Returns the plain form, if the check has forms."""
        body = self._evaluated("run", INPUTS)
        plain: Body = []
        if self._check in PAIRED:
            about = (self._prepared, self._check, self._spec.variant, self._spec.outputs)
            body, plain = forms.sides(self._source, self._call_writer, *about)
        self._side("result", body)
        return plain

    def _repeated(self) -> Body:
        self._write_result()
        if self._spec.across_processes:
            return [*_HAND_OVER, f"return changes(in_another_process, {_PROCESSES - 1})"]
        return [f"return changes(lambda: snapshot(result()), {_RUNS - 1})"]

    def _compared(self) -> Body:
        spec, plain = self._spec, self._write_result()
        local = [(name, each.local, each.units) for name, each in spec.limits.items() if each.local]
        first, other = [], 'snapshot(torch.load(HERE / "expected.pt", weights_only=True))'
        if spec.kind is Kind.VARIANT_MISMATCH:
            self._side("plain", plain)
            other = "snapshot(plain())"
        elif spec.kind is Kind.CONFIG_MISMATCH:
            first, other = _HAND_OVER, "in_another_process()"
        elif spec.kind is Kind.INACCURATE and not local and self._float64_is_plain():
            self._write_reference()
            other = "snapshot(reference())"

        if local:
            name, kind, limit = local[0]
            what, units = _LOCAL_TESTS[kind]
            self._source.define(
                "is_wrong",
                "def is_wrong(result, other):\n"
                f"    errors = weighted_errors(result, other, {literal(name)})\n"
                f"    return exceeds({literal(f'{what} in {name}')}, {units}, {limit:g})",
            )
            test = "is_wrong(snapshot(result()), other)"
        elif spec.limits:
            self._write_limits()
            test = "beyond_rounding(snapshot(result()), other)"
        else:
            names = ExpressionWriter(self._source)(list(spec.outputs))
            test = f"differs(snapshot(result()), other, {names})"
        if spec.tries > 1:
            test = f"any({test} for _ in attempts({spec.tries}))"
        return [*first, f"other = {other}", f"return {test}"]

    def _write_limits(self) -> None:
        lines = [
            "# By output: the size of one error unit, and how many of them rounding can explain.",
            "# A unit is eps * max|other| + how far the float64 result moves when every op in it",
            "# is perturbed by eps. For integers it is one element that differs.",
            "LIMITS = {",
            *(
                f"    {literal(name)}: ({limit.unit:.6g}, {limit.units:.6g}),"
                for name, limit in self._spec.limits.items()
            ),
            "}",
        ]
        self._source.define("LIMITS", "\n".join(lines))

    def _write_reference(self) -> None:
        run = self._call_writer.eager()
        body = [
            't = each_changed(torch.load(HERE / "inputs.pt", weights_only=True), widen)',
            "with float64_default():",
            *(f"    {line}" for line in self._evaluated(run, "t")),
        ]
        self._side("reference", body)

    def _float64_is_plain(self) -> bool:
        """Whether float64 inputs alone give the sweep's reference, which widens every op."""
        call_writer, prepared = self._call_writer, self._prepared
        if not call_writer.copies_keep_layout or (
            call_writer.names_device and prepared.device.type != "cpu"
        ):
            return False
        wide = replace(prepared, device=torch.device("cpu"), flags={}).converted(widen)
        with suppress(Exception), float64_default():
            mode = Canonical(prepared.case.dtype) if self._canonical else NO_MODE
            found = unpack_result(b"".join(to_result(wide.evaluate(self._check, mode))))
            limits = self._spec.limits
            gaps = distance(found, unpack_result(self._spec.other))
            return all(g.max_abs <= limits[g.output].unit / 64 for g in gaps if g.output in limits)
        return False

    def _gradient_check(self) -> Body:
        second_order = self._check is Check.GRADGRADCHECK
        upstream = TANGENTS if second_order else UPSTREAM
        leaves = f"with_upstream(leaves_of(t), {UPSTREAM})" if second_order else "leaves_of(t)"

        def function(run: str, constants: str) -> str:
            first = f"lambda leaves: {run}({constants} | leaves)"
            return f"backward_of({first})" if second_order else first

        start = [f"t = {INPUTS}", f"leaves = {leaves}"]
        if self._spec.kind is Kind.NOT_REENTRANT:
            nondet_tol = float(self._spec.flags.get("nondet_tol", 0.0))
            return [
                *start,
                f"function = {function('run', 't')}",
                f"return not_reentrant(function(leaves), leaves, {upstream}, {nondet_tol=})",
            ]

        dtype = widened_up_to(self._prepared.converted(widen))
        # That mode would also widen what `torch.load` allocates, so the files are read before it.
        constants = f"float64_constants({'each_changed(t, torch.clone)' if dtype else INPUTS})"
        eager = []
        if self._spec.flags.get("compile"):
            eager = [f"    eager={function(self._call_writer.uncompiled(), constants)},"]
        name = literal(self._spec.wrong_input)
        body = [
            f"check = {self._call_writer.support.imported(Gradcheck)}(",
            f"    function={function('run', constants)},",
            "    leaves=lambda: each_changed(leaves, lambda x: widen(x).clone()),",
            "    upstream_for=lambda outputs: upstream_for(outputs, stored),",
            *eager,
            ")",
            f"return is_wrong_gradient(check.mismatch(irregular={{}}, only={name}))",
        ]
        if dtype:
            why = "# The workload holds or makes narrower tensors of its own. This widens them."
            body = [why, *self._under(Widened, dtype, body)]
        return ["torch.set_default_dtype(torch.float64)", *start, f"stored = {upstream}", *body]


def _tensor(data: bytes | memoryview, dtype: str) -> torch.Tensor:
    if not len(data):
        return torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    return torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype))
