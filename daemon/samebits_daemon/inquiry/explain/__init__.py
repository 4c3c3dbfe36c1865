"""Explains a finding: the flags that remove it, its cause, and the op at which it begins."""

from collections.abc import Sequence
from dataclasses import replace

from samebits.errors import InvalidRequestError
from samebits.records import Explanation, Finding, FirstOp, Fix, Kind
from samebits_daemon.inquiry.explain.confidence import WANTED
from samebits_daemon.inquiry.explain.defects import DefectReplay
from samebits_daemon.inquiry.explain.first_op import TraceResult
from samebits_daemon.inquiry.explain.flag_search import Found, compatible, joined, search
from samebits_daemon.inquiry.explain.mismatches import BetweenConfigs, BetweenForms
from samebits_daemon.inquiry.explain.op_screen import OpScreen
from samebits_daemon.inquiry.explain.other_devices import BetweenDevices, DriftReplay
from samebits_daemon.inquiry.explain.races import RaceReplay
from samebits_daemon.inquiry.explain.replay import FindingReplay
from samebits_daemon.inquiry.explain.single_run import GradcheckReplay, InaccuracyReplay
from samebits_daemon.inquiry.inquiry import Inquiry, StoppedError
from samebits_daemon.model.cases import Case, Draw, Reduction, only_seeded_here
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.flags.values import spell_flags

_REPLAYS: dict[Kind, type[FindingReplay]] = {
    Kind.NONDETERMINISTIC: RaceReplay,
    Kind.NOT_REENTRANT: RaceReplay,
    Kind.GRADCHECK_FAILED: GradcheckReplay,
    Kind.INACCURATE: InaccuracyReplay,
    Kind.DEVICE_MISMATCH: BetweenDevices,
    Kind.CONFIG_MISMATCH: BetweenConfigs,
    Kind.VARIANT_MISMATCH: BetweenForms,
    Kind.SUSPECT_DEVICE: BetweenDevices,
    Kind.DRIFT: DriftReplay,
    Kind.INVALID_RESULT: DefectReplay,
    Kind.SIDE_EFFECT: DefectReplay,
}
_CAUSES = {
    Cause.UNINITIALISED_MEMORY: "a read of uninitialised memory",
    Cause.RANDOM_NUMBERS: "random numbers from a generator that is not seeded in each run",
    Cause.OUTSIDE_TORCH: "outside torch's ops",
    Cause.AUTOTUNING: "a kernel that is chosen by timing",
    Cause.RACE: "a race between threads",
    Cause.LOWER_PRECISION: "the lower precision that a flag allows",
    Cause.COMPILER: "the compiler",
    Cause.THREAD_COUNT: "the thread count, which decides how the work is split",
    Cause.INSTRUCTION_SET: "the instruction set that the kernels use",
    Cause.SUBNORMALS: "the flushing of subnormal numbers",
    Cause.KERNEL_CHOICE: "the choice among kernels for one op",
    Cause.KERNEL: "in the first op's own kernel",
    Cause.LAYOUT: "the layout of the inputs in memory",
    Cause.BATCH_SIZE: "the batch size",
    Cause.PADDING: "the padding",
    Cause.CACHE: "that one token is computed in another way than many",
    Cause.TRAINING_MODE: "that training and inference take different paths",
    Cause.DTYPE: "code that depends on the dtype",
    Cause.FORM: "that the two forms are computed in different ways",
    Cause.WRONG_GRADIENT: "a backward pass that is not the derivative of its forward pass",
    Cause.TORCH_VERSION: "the version of torch",
    Cause.ENVIRONMENT: "a difference in the drivers, libraries, settings or source",
    Cause.HARDWARE: "the hardware, or the libraries that come with it",
    Cause.NAN: "an op that makes a NaN where it is defined",
    Cause.CHANGED_STATE: "state that one call leaves for the next",
}


def explain(
    inquiry: Inquiry, finding: Finding, *, budget_seconds: float | None = None
) -> Explanation:
    """Raises UnavailableError if the finding's device is not there, or is lost on the way.

    When the budget is spent, it returns what it has found so far.
    """
    if inquiry.case_of(finding).reduction is Reduction.ERROR_COUNT:
        raise InvalidRequestError(
            f"there is nothing to search for: {finding.workload} has an exact answer under any "
            "flags, so the device or its kernel is wrong. `samebits repro` writes a script that "
            "shows it, which you can try on another device or send to the vendor"
        )
    explainer = _Explainer(inquiry, finding)
    with inquiry.within(budget_seconds):
        try:
            return explainer.explain()
        except StoppedError:
            if not inquiry.is_out_of_time():
                raise
    return explainer.so_far("The budget ran out")


class _Explainer:
    """It finds the op first, so that most flags need not be tried on the whole workload."""

    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        self._inquiry, self._finding = inquiry, finding
        self._replay: FindingReplay | None = None  # once the finding has shown again
        self._doing = "probing the devices"
        self._traced, self._found = TraceResult(), Found()
        self._closer = ("", "")
        self._notes: list[str] = []

    def _say(self, doing: str) -> None:
        self._doing = doing
        self._inquiry.share(self.so_far("It was interrupted"))
        self._inquiry.say(doing)

    def explain(self) -> Explanation:
        inquiry, finding = self._inquiry, self._finding
        comes_and_goes = finding.persistence in ("transient", "unsteady")
        replay = (RaceReplay if comes_and_goes else _REPLAYS[finding.kind])(inquiry, finding)
        self._notes = _changes(inquiry, replay)
        self._say(f"running {finding.workload} again")
        if not replay.establish():
            failure = replay.failure({})
            seen = f"The case does not run now ({failure})." if failure else replay.seen
            return Explanation(
                sweep=inquiry.sweep.id,
                finding=finding,
                reproduced=False,
                message=f"It did not show again, so no cause or fix can be told. {seen}",
                notes=(*self._notes, *replay.notes),
            )

        self._replay = replay
        self._say("looking for the first op")
        self._traced = replay.trace_result()
        self._search(replay)
        found = self._found
        if found.fixes and not self._traced.first_op:
            self._say("looking for the first op that the best fix changes")
            self._traced = replay.trace_fix(found.fixes[0]) or self._traced
        self._say("looking for the cause")
        cause = replay.cause(found.fixes, self._traced)
        self._closer = replay.closer()
        inquiry.raise_if_stopped()
        return self._explanation(
            replay,
            f"The cause is {_CAUSES[cause]}." if cause else "No cause was established.",
            self._closer[1],
            _on_fixes(found, both_sides=len(replay.bases) > 1),
            cause=cause.value if cause else "",
        )

    def _search(self, replay: FindingReplay) -> None:
        if not (cures := list(replay.cures())):
            return
        if self._traced.first_op and self._traced.can_run_alone:
            self._say(f"taking {self._traced.first_op.name} out of the workload")
            self._traced = replay.with_lone_op(self._traced)
        screen = OpScreen(replay, self._traced)
        search(cures, screen, self._say, self._found)
        if not screen.ruled_out:
            return
        # The workload may itself choose its ops by a flag, which the op alone cannot show.
        together = joined(compatible(screen.ruled_out))
        if not self._found.fixes:
            self._say(f"trying {spell_flags(together)} on the whole workload")
            if replay.is_gone(together):
                self._found = Found()
                search(cures, replay, self._say, self._found)
                return
        alone = "region" if self._traced.idle_flags else "first op"
        names = "; ".join(spell_flags(flags) for flags in screen.ruled_out if len(flags) == 1)
        self._notes += [f"Ruled out on the {alone} alone: {names}."] * bool(names)

    def so_far(self, why: str) -> Explanation:
        stopped = f"{why} while {self._doing}."
        if self._replay is None:
            return Explanation(
                sweep=self._inquiry.sweep.id,
                finding=self._finding,
                reproduced=False,
                partial=True,
                message=f"{stopped} It is not known whether it shows again.",
            )
        both_sides = len(self._replay.bases) > 1
        on_fixes = _on_fixes(self._found, both_sides=both_sides) if self._found.fixes else ""
        return self._explanation(self._replay, on_fixes, stopped, partial=True)

    def _explanation(
        self, replay: FindingReplay, *sentences: str, cause: str = "", partial: bool = False
    ) -> Explanation:
        found, traced = self._found, self._traced
        seen, unseeded = (
            f"It showed again. {replay.seen}",
            _on_unseeded(replay.case.unseeded, found),
        )
        notes = [traced.note, *self._notes, *found.notes, *replay.notes]
        return Explanation(
            sweep=self._inquiry.sweep.id,
            finding=self._finding,
            reproduced=True,
            partial=partial,
            cause=cause,
            closer=self._closer[0],
            fixes=tuple(found.fixes),
            tried=tuple(found.tried),
            first_op=_in_the_job(traced.first_op, replay.case),
            message=" ".join(filter(None, (seen, *sentences, unseeded))),
            notes=tuple(filter(None, [*notes, *_caveats(self._finding, found.fixes)])),
        )


def _in_the_job(op: FirstOp | None, case: Case) -> FirstOp | None:
    """samebits' own code replays a captured op, so it gets the line that ran it in the job."""
    if op is None or case.captured is None:
        return op
    backward = case.workload.endswith(":backward")
    return replace(op, source=case.captured.source, code="", backward=backward)


def _changes(inquiry: Inquiry, replay: FindingReplay) -> list[str]:
    devices = {base.device.id: base.device for base in replay.bases}
    return [
        f"{now.id} has changed since the sweep, in its torch, driver, libraries or environment."
        for now in devices.values()
        if now.peer_group != inquiry.swept[now.id].peer_group
    ]


def _on_fixes(found: Found, *, both_sides: bool) -> str:
    if not found.fixes:
        return "No flag helps." if found.tried or found.notes else "No flag applies to it."
    best = found.fixes[0]
    where = " on both sides" if both_sides else ""
    removes = "removes it" if (best.confidence or 0.0) >= WANTED else "may remove it"
    return f"Setting {spell_flags(best.flags)}{where} {removes}."


def _on_unseeded(draws: Sequence[Draw], found: Found) -> str:
    partly = "That is no complete cure. " if found.fixes else ""
    return f"{partly}{only_seeded_here(draws)}." if draws else ""


def _caveats(finding: Finding, fixes: Sequence[Fix]) -> list[str]:
    if finding.kind is Kind.SUSPECT_DEVICE and fixes:
        return ["A flag that avoids a device's fault does not mend the device."]
    if finding.kind is Kind.NOT_REENTRANT:
        return ["nondet_tol would only hide it. `samebits tolerances` measures one."]
    return []
