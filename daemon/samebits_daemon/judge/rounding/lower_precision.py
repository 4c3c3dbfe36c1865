"""Decides whether a flag that asks for lower precision, such as TF32, explains an error."""

from collections.abc import Callable

from samebits.records import Status
from samebits_daemon.judge.evidence import CheckEvidence, Control, Flips
from samebits_daemon.judge.rounding.rule import movement
from samebits_daemon.judge.rounding.scores import Rating, Score
from samebits_daemon.model.dtypes import FORMATS
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags.flag import Lowering
from samebits_daemon.model.flags.values import FLAGS, spell, turned_off
from samebits_daemon.model.rounding import Rounding

_LIMIT = 16  # error units of the lower precision


def explained_by(flag: str) -> str:
    return f"Lower precision explains it: it goes away with {flag}={spell(FLAGS[flag].off)}"


def lowered_by(
    evidence: CheckEvidence, observed: Observed, measure: Callable[[Observed], Score | None]
) -> str:
    """The flag that was on for one of the case's ops, allows an error of this size, and takes it
    away when off. "" if there is none, or if `measure` finds nothing beyond rounding."""
    error = measure(observed)
    if error is None or error.rating is not Rating.BEYOND:
        return ""
    flags = evidence.context.read_back.get((observed.device, observed.config), {})
    for name, value in flags.items():
        lowering = FLAGS[name].lowers.get(value)
        if lowering and _reaches(evidence, lowering) and _allows(evidence, lowering, error):
            control = _control(evidence, Control(observed.device, observed.config, name))
            without = measure(control) if control and control.status is Status.OK else None
            if without and without.rating is not Rating.BEYOND:
                return name
    return ""


def _own_eps(evidence: CheckEvidence) -> float:
    return FORMATS[evidence.case.computes_in(evidence.check)].eps


def _reaches(evidence: CheckEvidence, lowering: Lowering) -> bool:
    families = evidence.case.traits.families if evidence.case.traits else ()
    right_type = _own_eps(evidence) in {FORMATS[dtype].eps for dtype in lowering.dtypes}
    return right_type and any(family in lowering.families for family in families)


def _allows(evidence: CheckEvidence, lowering: Lowering, error: Score) -> bool:
    difference, eps = error.difference, FORMATS[lowering.precision].eps
    floating = difference.dtype in FORMATS
    lowered = Rounding(eps, tiny=0.0, limit=_LIMIT)
    unit = lowered.unit(difference.scale, error.floor * eps / _own_eps(evidence))
    if floating and difference.max_abs <= lowered.limit * unit:
        return True
    # At that precision a relu or a max flips, and moves a gradient by far more than its eps.
    flip = movement(evidence, Flips(lowering.precision), difference) or 0.0
    return (difference.max_abs if floating else difference.differing) <= 2 * flip


def _control(evidence: CheckEvidence, wanted: Control) -> Observed | None:
    configs = evidence.context.configs
    flags = turned_off(configs[wanted.config], wanted.flag)
    for other in evidence.ok:
        if other.device == wanted.device and configs[other.config] == flags:
            return other
    if wanted not in evidence.controls:
        evidence.needs.add(wanted)
    return evidence.controls.get(wanted)
