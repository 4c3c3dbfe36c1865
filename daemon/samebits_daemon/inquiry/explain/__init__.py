"""Explains a finding: the flags that remove it, its cause, and the op at which it begins."""

from collections.abc import Sequence

from samebits.records import Explanation, Finding, Fix, Kind
from samebits_daemon.inquiry.explain.confidence import WANTED
from samebits_daemon.inquiry.explain.defects import DefectReplay
from samebits_daemon.inquiry.explain.flag_search import Found, search
from samebits_daemon.inquiry.explain.mismatches import BetweenConfigs, BetweenForms
from samebits_daemon.inquiry.explain.other_devices import BetweenDevices, DriftReplay
from samebits_daemon.inquiry.explain.races import RaceReplay
from samebits_daemon.inquiry.explain.replay import FindingReplay
from samebits_daemon.inquiry.explain.single_run import GradcheckReplay, InaccuracyReplay
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.model.cases import Draw, only_seeded_here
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
    Cause.FORM: "that the two forms are computed in different ways",
    Cause.WRONG_GRADIENT: "a backward pass that is not the derivative of its forward pass",
    Cause.TORCH_VERSION: "the version of torch",
    Cause.ENVIRONMENT: "a difference in the drivers, libraries, settings or source",
    Cause.HARDWARE: "the hardware, or the libraries that come with it",
    Cause.NAN: "an op that makes a NaN where it is defined",
    Cause.CHANGED_STATE: "state that one call leaves for the next",
}


def explain(inquiry: Inquiry, finding: Finding) -> Explanation:
    """Raises UnavailableError if the finding's device is not there, or is lost on the way."""
    comes_and_goes = finding.persistence in ("transient", "unsteady")
    replay = (RaceReplay if comes_and_goes else _REPLAYS[finding.kind])(inquiry, finding)
    notes = _changes(inquiry, replay)
    inquiry.say(f"running {finding.workload} again")
    if not replay.establish():
        failure = replay.failure({})
        seen = f"The case does not run now ({failure})." if failure else replay.seen
        return Explanation(
            sweep=inquiry.sweep.id,
            finding=finding,
            reproduced=False,
            message=f"It did not show again, so no cause or fix can be told. {seen}",
            notes=(*notes, *replay.notes),
        )

    found = search(list(replay.cures()), replay, inquiry.say)
    trace_result = replay.trace_result(found.fixes)
    cause = replay.cause(found.fixes, trace_result)
    closer, on_closer = replay.closer()
    inquiry.raise_if_stopped()
    sentences = (
        f"It showed again. {replay.seen}",
        f"The cause is {_CAUSES[cause]}." if cause else "No cause was established.",
        on_closer,
        _on_fixes(found, both_sides=len(replay.bases) > 1),
        _on_unseeded(replay.case.unseeded, found),
    )
    notes += [trace_result.note, *found.notes, *replay.notes, *_caveats(finding, found.fixes)]
    return Explanation(
        sweep=inquiry.sweep.id,
        finding=finding,
        reproduced=True,
        cause=cause.value if cause else "",
        closer=closer,
        fixes=tuple(found.fixes),
        tried=tuple(found.tried),
        first_op=trace_result.first_op,
        message=" ".join(filter(None, sentences)),
        notes=tuple(filter(None, notes)),
    )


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
