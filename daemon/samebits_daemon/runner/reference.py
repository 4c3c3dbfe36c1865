"""The float64 reference: the same workload on the same inputs, with every op widened."""

from contextlib import suppress

from samebits.records import Check
from samebits_daemon.runner.canonical import Canonical
from samebits_daemon.runner.checks import transforms, variants
from samebits_daemon.runner.checks.pairs import CANNOT
from samebits_daemon.runner.inputs import Convert
from samebits_daemon.runner.ops import OpMode, Stack
from samebits_daemon.runner.outputs import Tensors
from samebits_daemon.runner.subject import Subject
from samebits_daemon.runner.widening import Widened, float64_default, own_limits, widen


def reference(
    subject: Subject, check: Check, convert: Convert = widen, nudger: OpMode | None = None
) -> Tensors:
    """For `transforms` and `variants`, their plain forms."""
    case, wide = subject.case, subject.converted(convert)
    modes: list[OpMode] = [Canonical(case.dtype)] if case.traits and case.traits.not_unique else []
    mode = Stack([*modes, *([nudger] if nudger else []), Widened(case.dtype)])
    with float64_default(), own_limits(case.dtype):
        if check in (Check.FORWARD, Check.BACKWARD):
            return wide.evaluate(check, mode)
        with mode:
            if check is Check.VARIANTS:
                return variants.plain(wide)
            found: Tensors = {}
            for pair in transforms.pairs(wide):
                with suppress(*CANNOT):
                    found |= pair.plain()
            return found
