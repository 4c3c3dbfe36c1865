"""Turns a finding into a script that shows it with torch alone, on the smallest inputs found."""

import math
import time
from collections.abc import Iterator
from contextlib import closing

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Finding, Kind, Reproducer, Severity
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.repro import header, shrinking
from samebits_daemon.inquiry.repro.candidates import Candidates
from samebits_daemon.inquiry.repro.targets import ReproTarget
from samebits_daemon.messages.repro import ScriptSpec, ScriptWritten, Window, WriteScript
from samebits_daemon.model.cases import Case
from samebits_daemon.model.flags.values import effective
from samebits_daemon.tensors import container
from samebits_daemon.tensors.blob_store import DamagedTensorError

_SHRINKING_SECONDS = 60.0
_TRIES = 100  # how often a script tries, if its result varies
_AGAINST_A_FILE = (Kind.INACCURATE, Kind.DEVICE_MISMATCH, Kind.SUSPECT_DEVICE, Kind.DRIFT)


def reproduce(
    inquiry: Inquiry, finding: Finding, *, shrink: bool
) -> tuple[Reproducer, dict[str, bytes]]:
    """Returns the reproducer's files by path.

    They are made even if the finding does not show again.
    """
    with closing(Candidates(inquiry, finding)) as trials:
        try:
            return _Work(inquiry, finding, trials).done(shrink)
        except DamagedTensorError as error:
            raise UnavailableError(f"{error}: sweep the workload again") from None


class _Work:
    def __init__(self, inquiry: Inquiry, finding: Finding, trials: Candidates) -> None:
        self._inquiry, self._finding, self._trials = inquiry, finding, trials
        self._device = inquiry.device(trials.ours.device.id)
        self._notes: list[str] = []

    def done(self, shrink: bool) -> tuple[Reproducer, dict[str, bytes]]:
        whole = self._whole()
        shown = self._shrunk(whole) if shrink else whole
        script = self._written(shown, whole)
        if script.status != 1 and shown is not whole:
            self._notes += ["The inputs are whole, since the script did not show it on fewer."]
            shown, script = whole, self._written(whole, whole)
        files = {name: self._inquiry.store.tensors.get(each) for name, each in script.files.items()}
        reproducer = Reproducer(
            sweep=self._inquiry.sweep.id,
            finding=self._finding,
            reproduced=script.status == 1,
            files=tuple(files),
            elements_before=self._elements(whole.case),
            elements=self._elements(shown.case),
            message=self._outcome(script),
            notes=(*self._notes, *script.notes),
        )
        return reproducer, files

    def _whole(self) -> ReproTarget:
        trials = self._trials
        found = trials.recorded() or (None if trials.why_not_again else trials.tried(trials.case))
        if found is None and self._finding.kind is Kind.INACCURATE and not self._finding.max_abs:
            raise InvalidRequestError(
                "there is nothing to show: the finding says only that the workload has no "
                "float64 reference"
            )
        if found is None:
            raise UnavailableError(
                "the store lacks the results behind this finding, and "
                f"{trials.why_not_again or 'it did not show again'}: sweep the workload again"
            )
        if found.undecided and self._finding.severity is Severity.INFO:
            self._notes += [
                "The sweep could not tell this error from rounding. The script measures it "
                "with no allowance for what rounding inside the workload can do."
            ]
        return found

    def _shapes(self, case: Case, *, dense: bool = False) -> dict[str, tuple[int, ...]]:
        entries = container.unpack(self._inquiry.store.tensors.view(case.inputs_file))[0]["tensors"]
        # A sparse tensor comes after its parts, and replaces them here.
        by_name = {entry["name"]: entry for entry in entries}
        return {n: tuple(e["shape"]) for n, e in by_name.items() if "storage" in e or not dense}

    def _elements(self, case: Case) -> int:
        return shrinking.elements(self._shapes(case))

    def _shrunk(self, whole: ReproTarget) -> ReproTarget:
        trials, best, deadline = self._trials, whole, math.inf
        if trials.why_not_again:
            self._notes += [f"The inputs are whole, since {trials.why_not_again}."]
            return whole

        def holds(windows: tuple[Window, ...]) -> bool:
            nonlocal best, deadline
            case = trials.cut(best.case, windows)
            if found := case and trials.tried(case, whole):
                best = found
                self._inquiry.say(f"it still shows on {self._elements(best.case):,} elements")
            # The time limit starts after the first candidate, which has to start the runners and
            # compilers.
            deadline = min(deadline, time.monotonic() + _SHRINKING_SECONDS)
            return bool(found)

        self._inquiry.say(f"shrinking {self._elements(whole.case):,} elements")
        shrinking.shrink(
            self._shapes(whole.case, dense=True), holds, lambda: time.monotonic() > deadline
        )
        if time.monotonic() > deadline:
            self._notes += [f"Shrinking stopped after {_SHRINKING_SECONDS:g} s: fewer may do."]
        return best

    def _written(self, target: ReproTarget, whole: ReproTarget) -> ScriptWritten:
        inquiry, trials, kind = self._inquiry, self._trials, self._finding.kind
        other_flags = None
        if kind is Kind.CONFIG_MISMATCH and trials.theirs:
            other_flags = effective(trials.theirs.config.flags, self._device)
        # A faulty device that was steady in a few runs may not be so in many.
        varies = not whole.steady or kind is Kind.SUSPECT_DEVICE
        spec = ScriptSpec(
            kind=kind,
            header=tuple(self._header(target, whole)),
            suite=next(each for each in inquiry.plan.suites if each.name == target.case.suite),
            device=self._device,
            flags=effective(trials.ours.config.flags, self._device),
            other_flags=other_flags,
            variant=target.variant,
            other=inquiry.store.tensors.get(target.other) if kind in _AGAINST_A_FILE else b"",
            outputs=target.outputs,
            limits=target.limits,
            tries=_TRIES if varies else 1,
            across_processes=target.across_processes,
            wrong_input=target.wrong_input,
            defect=next(
                (d for d in target.case.defects(trials.check) if d.finding_kind is kind), None
            ),
        )
        inquiry.say("writing the script, and running it")
        result = trials.ask(WriteScript(target.case, trials.check, spec, trials.script_seconds))
        if not isinstance(result.answer, ScriptWritten):
            raise UnavailableError(
                f"no script could be written on {self._device.id}: {result.reason}"
            )
        return result.answer

    def _header(self, target: ReproTarget, whole: ReproTarget) -> Iterator[str]:
        finding, ours, theirs = self._finding, self._trials.ours, self._trials.theirs
        yield header.found(finding)
        if target is not whole:
            before, after = self._elements(whole.case), self._elements(target.case)
            yield f"The inputs have since been cut from {before:,} elements to {after:,}."
        yield header.environment("Found on", ours.device, ours.config.flags)
        if self._device.peer_group != ours.device.peer_group:
            yield header.environment("This script was written on", self._device, None)
        if theirs:
            other = theirs.device if target is whole else self._inquiry.device(theirs.device.id)
            yield header.other_side(finding.kind, other, theirs.config.flags)
        elif finding.kind is Kind.INACCURATE:
            yield header.other_side(finding.kind, self._inquiry.cpus[0], None)

    def _outcome(self, script: ScriptWritten) -> str:
        ran = f"repro.py was run on {self._device.id}"
        if script.status == 1:
            return f"{ran}, and showed the finding."
        if script.status == 0:
            return f"{ran}, and did not show the finding: it may be rare, or mended by now."
        if script.status is None:
            return f"{ran}, and did not end within {self._trials.script_seconds:g} s."
        return f"{ran}, and failed with status {script.status}: {script.last_output_line}"
