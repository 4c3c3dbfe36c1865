"""The part of a script that loads the inputs and calls the workload."""

import re
import sys
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from samebits.records import Check, Device, FlagValue
from samebits_daemon.messages.repro import ScriptSpec
from samebits_daemon.model.cases import DefectKind, Suite, Traits
from samebits_daemon.model.flags.values import FLAGS, Flags
from samebits_daemon.model.outputs import is_state, state_name, update_name
from samebits_daemon.runner.case.inputs import self_contained
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.repro import settings
from samebits_daemon.runner.repro.expressions import ExpressionWriter, literal
from samebits_daemon.runner.repro.source import Source
from samebits_daemon.runner.repro.support import Support
from samebits_daemon.suites.capture.workloads import library_for
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.autograd import REENTRANT_CHECKPOINT, autograd_grad, has_node
from samebits_daemon.torch_core.captured import Captured, module_state
from samebits_daemon.torch_core.filling import Filling
from samebits_daemon.torch_core.outputs import dtype_name
from samebits_daemon.torch_core.seeding import seed_everything
from samebits_daemon.torch_core.state import attach_gradients, with_changes

_FOLDER = "workload"  # of its own, since a user's file may have any name
_LISTED_MOST = 8
_WIDTH = 100
_TORCHS_GRAD = "autograd_grad = partial(torch.autograd.grad, allow_unused=True)"
# OpInfo's defaults.
_NO_WRAPPER, _NOTHING_AFTERWARDS = "lambda op, *args, **kwargs: op(*args, **kwargs)", "lambda x: x"


def users_files(suite: Suite) -> dict[str, bytes]:
    """The user's files. They are copied unchanged, so that their line numbers stay right."""
    own = f"__import__({literal(suite.module)})\n".encode() if suite.module else suite.source
    files = {_own_name(suite): own} | suite.neighbours if suite.is_code else {}
    return {f"{_FOLDER}/{name}": text for name, text in files.items()}


def data_files(suite: Suite, store: BlobStore | None) -> dict[str, bytes]:
    """The stored files that a source written by `samebits.check` reads."""
    return {f"{_FOLDER}/tensors/{each}": store.get(each) for each in suite.tensors} if store else {}


def _own_name(suite: Suite) -> str:
    if suite.module:  # the file itself is among its neighbours, and this one only imports it
        return f"import-{suite.name}.py"
    path = Path(suite.path)
    hides_a_library = path.stem in {*sys.stdlib_module_names, *sys.modules} - {
        name.removesuffix(".py") for name in suite.neighbours
    }
    return f"{path.stem}_.py" if hides_a_library else path.name


class CallWriter:
    def __init__(
        self, source: Source, prepared: PreparedCase, check: Check, spec: ScriptSpec
    ) -> None:
        self._source, self._prepared, self._spec = source, prepared, spec
        self._call_parts = prepared.workload.call_parts(prepared.case, check)
        sample, self.tensors = prepared.inputs.by_name()
        self._sample = self._call_parts.completed(sample)
        self._as_code = ExpressionWriter(source, self.tensors)
        self.copies_keep_layout = self_contained(self.tensors) == set(self.tensors)
        self.names_device = False
        self.support = Support(source)
        self._check = check
        self._captured = prepared.workload.captured
        self._defect = spec.defect.kind if spec.defect else None
        self._left_out = prepared.case.traits.uninitialised if prepared.case.traits else ()
        if self._defect is DefectKind.UNINITIALISED_MEMORY:
            self._left_out = ()

    def write(self) -> None:
        """Defines `load`, `call` and `run`."""
        self._write_load()
        if self._check is not Check.FORWARD and self._has_reentrant_checkpoint():
            self.support.imported(autograd_grad)
        else:
            self._source.replacements["autograd_grad"] = _TORCHS_GRAD
        if (suite := self._spec.suite).is_code:
            self._write_declared()
        else:
            if suite.is_capture and (library := library_for(suite, self._prepared.case.workload)):
                self._source.imports.add(f"import {library}")
            self._source.define(
                "workload", f"workload = {self._as_code(self._call_parts.function)}"
            )
        self._write_call(
            "call", "workload", None if self._call_parts.bound else self._call_parts.function
        )
        self._write_run("run", "call", self._spec.flags, self._spec.other_flags)

    def eager(self) -> str:
        """The name of a `run` that takes tensors on the CPU, with no compiler and no autocast."""
        if not self._contexts(self._spec.flags) and not self._spec.flags.get("compile"):
            return "run"
        self._write_run("run_plainly", "call", None)
        return "run_plainly"

    def uncompiled(self) -> str:
        """The name of a `run` with the same flags, but without torch.compile."""
        self._write_run("run_uncompiled", "call", {**self._spec.flags, "compile": False})
        return "run_uncompiled"

    def same_as(self) -> str:
        self._write_call("call_same_as", "same_as", self._call_parts.same_as)
        eager = {**self._spec.flags, "compile": False}
        self._write_run("run_same_as", "call_same_as", eager, tensor=False)
        return "run_same_as"

    def with_state(self, run: str) -> str:
        """The name of a function like `run` whose result also has what the call changes."""
        if not self._changes_state:
            return run
        traits, as_code = self._prepared.case.traits or Traits(), self._as_code
        shown = [n for n in self.tensors if {state_name(n), update_name(n)} & {*self._spec.outputs}]
        written = shown if self._check is Check.VARIANTS else list(traits.written)
        call = (
            f"{run}(t) and {{}}" if traits.returns_nothing and run == "run_same_as" else f"{run}(t)"
        )
        given = f"lambda: {call}, t, {'captured.held' if self._captured else 'dict'}"
        given += f", {as_code(written)}, {as_code(traits.updates)}"
        found = f"{self.support.imported(with_changes)}({given})"
        if self._left_out:
            found = f"{{n: x for n, x in {found}.items() if n not in {as_code(self._left_out)}}}"
        self._source.define(f"{run}_with_state", f"def {run}_with_state(t):\n    return {found}")
        return f"{run}_with_state"

    @cached_property
    def _changes_state(self) -> bool:
        defect = self._spec.defect
        shown = defect.outputs if defect else self._spec.outputs
        return any(map(is_state, shown or self._prepared.evaluate(Check.FORWARD)))

    def _write_load(self) -> None:
        lines = ["def load(file):", '    """New copies each time, since ops may change them."""']
        if self._prepared.device.type == "cpu":
            lines += ["    return torch.load(HERE / file, weights_only=True)"]
        elif self.copies_keep_layout:
            lines += ["    stored = torch.load(HERE / file, weights_only=True)"]
            lines += ["    return each_changed(stored, lambda x: x.to(DEVICE))"]
        else:
            lines += ["    return torch.load(HERE / file, weights_only=True, map_location=DEVICE)"]
        self._source.define("load", "\n".join(lines))

    def _write_declared(self) -> None:
        suite = self._spec.suite
        text = b"\n".join(users_files(suite).values()).decode(errors="replace")
        parts = (name.split(".") for name in re.findall(r"\bsamebits(?:\.\w+)+", text))
        modules = {".".join(each[:end]) for each in parts for end in range(1, len(each) + 1)}
        modules = {"samebits"} | {name for name in modules if name in sys.modules}
        starred = re.search(r"\bsamebits[\w.]*\s+import\s*\*", text)
        public = sys.modules["samebits"].__all__  # the user's file has imported it
        exported = [name for name in public if starred and re.search(rf"\b{name}\b", text)]
        path = f"HERE / {literal(_FOLDER)} / {literal(_own_name(suite))}"
        given = ", ".join([path, self._as_code(sorted(modules)), self._as_code(exported)])
        lines = [f"declared = declared_in({given})"]
        if self._defect is DefectKind.UNINITIALISED_MEMORY:
            lines = [f"with {self.support.imported(Filling)}(math.nan):", f"    {lines[0]}"]
        lines += [f"workload, same_as = declared[{literal(self._prepared.case.workload)}]"]
        if undoing := _undoing_import(suite, self._spec.device, self._prepared):
            lines += [
                "# The file changes these as it is imported, and the sweep changed them back."
            ]
            lines += undoing
        if self._captured:
            lines += [
                "# Finds the weights that it holds, so that the stored ones can replace them."
            ]
            lines += [f"captured = {self.support.imported(Captured)}(workload, same_as)"]
            self._source.claim("captured", "")
        self._source.claim("same_as", "")
        self._source.define("workload", "\n".join(lines))

    def _write_call(self, name: str, callee: str, function: object) -> None:
        sample, as_code = self._sample, self._as_code
        given = as_code.arguments(sample.args, sample.kwargs)
        lines = [f"def {name}(t):", *(_listing(self.tensors) if name == "call" else ())]
        if isinstance(function, torch.nn.Module):
            lines += [f"    state = {self._state(module_state(self._call_parts.function))}"]
            given = [callee, "state", as_code(sample.args), as_code(sample.kwargs)]
            callee = "torch.func.functional_call"
        wrapper, afterwards = (
            as_code(each) if each else default
            for each, default in (
                (self._call_parts.wrapper, _NO_WRAPPER),
                (self._call_parts.afterwards, _NOTHING_AFTERWARDS),
            )
        )
        if wrapper != _NO_WRAPPER:
            self._source.define("wrapper", f"wrapper = {wrapper}")
            callee, given = "wrapper", [callee, *given]
        arguments = ", ".join(given)
        if len(callee + arguments) > _WIDTH - len("    return ()"):
            arguments = "".join(f"\n        {each}," for each in given) + "\n    "
        expression = f"{callee}({arguments})"
        if afterwards != _NOTHING_AFTERWARDS:
            self._source.define("well_defined", f"well_defined = {afterwards}")
            expression = f"well_defined({expression})"
        self.names_device |= "DEVICE" in arguments
        self._source.define(name, "\n".join([*lines, f"    return {expression}"]))

    def _state(self, names: Container[str]) -> str:
        """An expression for these of the sample's state, given `t`."""
        state = {name: tensor for name, tensor in self._sample.state.items() if name in names}
        if state.keys() == {name for name in self.tensors if not name.startswith("input ")}:
            return '{name: x for name, x in t.items() if not name.startswith("input ")}'
        return self._as_code(state)

    def _contexts(self, flags: Flags) -> list[str]:
        contexts = [] if self._prepared.device.type == "cpu" else ["default_device(DEVICE)"]
        if (dtype := flags.get("autocast", "off")) != "off":
            contexts += [f"torch.autocast(DEVICE.type, torch.{dtype})"]
        return contexts

    def _write_run(
        self,
        name: str,
        call: str,
        flags: Flags | None,
        other_flags: Flags | None = None,
        *,
        tensor: bool = True,
    ) -> None:
        """From inputs to outputs, both by name. `other_flags` are those of the second process."""
        traits = self._prepared.case.traits
        may_draw = traits is None or traits.random or call == "call_same_as"
        seeds = may_draw and self._defect is not DefectKind.RANDOM_NUMBERS
        lines = [f"def {name}(t):"]
        if seeds:
            device = "" if self._prepared.device.type == "cpu" else "device=DEVICE"
            lines += [f"    seed_everything({device})"]
        if any(each.endswith(".grad") for each in self.tensors):
            lines += [f"    {self.support.imported(attach_gradients)}(t)"]
        if self._captured:
            lines += [f"    captured.bind({self._state(self._captured.tensors)})"]
        tensor = tensor and self._returns_one_tensor()
        ours = self._returning(call, flags, "compiled", tensor)
        if other_flags is not None:
            theirs = self._returning(call, other_flags, "compiled_other", tensor, ours=flags)
            if theirs != ours:
                lines += ["    if SECOND_PROCESS:", *(f"    {line}" for line in theirs)]
        self._source.define(name, "\n".join(lines + ours))

    def _returning(
        self, call: str, flags: Flags | None, name: str, tensor: bool, ours: Flags | None = None
    ) -> list[str]:
        if flags and flags.get("compile"):
            compiled = settings.compiled(call, flags)
            if ours and ours.get("compile") and compiled == settings.compiled(call, ours):
                name = "compiled"
            self._source.define(name, f"{name} = {compiled}")
            call = name
        outputs = f'{{"output": {call}(t)}}' if tensor else f"dict(named_tensors({call}(t)))"
        if self._left_out:
            left_out = self._as_code(self._left_out)
            outputs = f"{{n: x for n, x in named_tensors({call}(t)) if n not in {left_out}}}"
        if contexts := self._contexts(flags) if flags is not None else []:
            return [f"    with {', '.join(contexts)}:", f"        return {outputs}"]
        return [f"    return {outputs}"]

    def _has_reentrant_checkpoint(self) -> bool:
        prepared = self._prepared.eager()
        leaves = prepared.leaves() if prepared.workload.is_users else {}
        return bool(leaves) and has_node(REENTRANT_CHECKPOINT, prepared.at(leaves).values())

    def _returns_one_tensor(self) -> bool:
        prepared = self._prepared
        with suppress(Exception), prepared.device:  # the general form serves for anything
            sample = prepared.inputs.fresh(prepared.device)[0]
            prepared.workload.captured.bind(sample.state)
            returned = prepared.function(sample)
            plain = isinstance(returned, Tensor) and returned.layout is torch.strided
            return plain and not (returned.is_nested or returned.is_quantized)
        return False


def _listing(tensors: Mapping[str, Tensor]) -> list[str]:
    lines = []
    for name, tensor in list(tensors.items())[:_LISTED_MOST]:
        facts = [f"{dtype_name(tensor.dtype)} {list(tensor.shape)}"]
        if tensor.layout is not torch.strided:
            facts += [str(tensor.layout)]
        elif not tensor.is_contiguous():
            facts += [f"strides {list(tensor.stride())}"]
        facts += ["requires_grad"] * tensor.requires_grad
        lines += [f"    # {literal(name)}: {', '.join(facts)}"]
    more = len(tensors) - _LISTED_MOST
    return lines + [f"    # and {more} more"] * (more > 0)


def _undoing_import(suite: Suite, device: Device, prepared: PreparedCase) -> list[str]:
    """A runner puts back the switches that a file changes. Import it again, to see which."""
    flags = prepared.flags

    def read() -> dict[str, FlagValue]:
        found = {}
        for name, flag in FLAGS.items():
            with suppress(AttributeError, RuntimeError, TypeError):
                if name in flags and flag.read and (value := flag.read(torch, device)) is not None:
                    found[name] = value
        return found

    before = read()
    seed_everything()
    with suppress(Exception):  # it may register something that can be registered only once
        load_suite(suite, prepared.store)
    after, had_grad = read(), torch.is_grad_enabled()
    changed = {name: value for name, value in before.items() if after.get(name) != value}
    torch.set_grad_enabled(True)
    for name, value in changed.items():
        if apply := FLAGS[name].apply:
            apply(torch, value)
    return settings.calls(changed) + ["torch.set_grad_enabled(True)"] * (not had_grad)
