"""The sorts of check."""

from samebits.records import Check
from samebits_daemon.model.cases import Case

GRADCHECKS = (Check.GRADCHECK, Check.GRADGRADCHECK)
PAIRED = (Check.TRANSFORMS, Check.VARIANTS)


def takes_reference(case: Case, check: Check) -> bool:
    """A random case draws other numbers in float64. Its forms need only floors, which still fit."""
    return check in PAIRED or (check not in GRADCHECKS and not case.random)
