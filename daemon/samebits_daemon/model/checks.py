"""The table of checks. It says which cases a check takes, what runs it, and how it is judged.

To add a check, for example one that compares a call under `torch.inference_mode` with a plain call:

1. Add its name to `Check` in `clients/python/samebits/records/sweeps.py`, and to the `Check` enum
   in `proto/samebits/v1/records.proto`. Then run `make proto`.
2. Write one module in `runner/checks/`. `Sort` says which function it must define.
3. Add one row to `CHECKS` below.

`samebits run FILE --check NAME` then plans, runs, judges and reports it, and `samebits explain`
works on its findings. `samebits repro` must also write each form as code. It refuses a new check
of pairs until you add that check to `runner/repro/forms.py`.
"""

from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Protocol

from samebits.records import Check


class Sort(Enum):
    """What a check records. This decides which rules `judge/verdict.py` applies to it."""

    # The same call, many times. Its results are compared with each other, with the float64
    # reference, and between devices and configs. The module defines `observe(prepared, task,
    # keep)`. `PreparedCase.evaluate` must make the call, since references and traces use it too.
    REPEATS = auto()
    # Many backward passes of one graph, and then finite differences. Only digests are kept.
    # The module defines `observe(prepared, task, keep)`.
    GRADCHECK = auto()
    # Pairs of forms that should give the same values up to rounding. The module defines
    # `pairs(prepared)`, which returns `FormPair`s. The plain forms are also run in float64, so an
    # output name must mean the same value in every pair.
    PAIRS = auto()


class Needs(Flag):
    """What a case must have. A check is never planned for a case that lacks it."""

    NOTHING = 0
    GRADIENTS = auto()  # an output that depends on an input that requires a gradient
    NO_RANDOM_NUMBERS = auto()  # for checks whose other form would draw other numbers
    VARIANTS = auto()  # a form that the `variants` check can run


@dataclass(frozen=True)
class CheckInfo:
    sort: Sort
    module: str  # the one in runner/checks that runs it
    needs: Needs
    by_default: bool = False  # whether it runs when a request names no check
    mismatch: str = "the result under {form} differs from the usual one"  # for Sort.PAIRS


CHECKS = {
    Check.FORWARD: CheckInfo(Sort.REPEATS, "repeats", Needs.NOTHING, by_default=True),
    Check.BACKWARD: CheckInfo(Sort.REPEATS, "repeats", Needs.GRADIENTS, by_default=True),
    Check.GRADCHECK: CheckInfo(Sort.GRADCHECK, "gradcheck", Needs.GRADIENTS, by_default=True),
    Check.GRADGRADCHECK: CheckInfo(Sort.GRADCHECK, "gradcheck", Needs.GRADIENTS),
    Check.TRANSFORMS: CheckInfo(
        Sort.PAIRS,
        "transforms",
        Needs.GRADIENTS | Needs.NO_RANDOM_NUMBERS,
        mismatch="{form} differs from a loop",
    ),
    Check.VARIANTS: CheckInfo(
        Sort.PAIRS,
        "variants",
        Needs.VARIANTS,
        mismatch="the result on {form} inputs differs from the usual one",
    ),
}

GRADCHECKS = tuple(check for check, row in CHECKS.items() if row.sort is Sort.GRADCHECK)
PAIRED = tuple(check for check, row in CHECKS.items() if row.sort is Sort.PAIRS)


class _Case(Protocol):  # `cases.Case`, which this module cannot import since it is imported there
    @property
    def only_among_peers(self) -> bool: ...


def takes_reference(case: _Case, check: Check) -> bool:
    """Whether the check needs a run in float64.

    A random case draws other numbers in float64, so its results have no reference, and neither do
    checksums. Pairs use that run only to estimate the size of rounding errors, which works for a
    random case too.
    """
    sort = CHECKS[check].sort
    return sort is Sort.PAIRS or (sort is Sort.REPEATS and not case.only_among_peers)
