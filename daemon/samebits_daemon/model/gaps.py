"""The two kinds of observation that gave no result: declined and broken."""

from samebits.records import Coverage, Status

DECLINED = (Status.REFUSED, Status.UNSUPPORTED)  # it could not run, and nothing is wrong
BROKEN = (Status.ERROR, Status.CRASHED, Status.TIMEOUT, Status.LOST)  # it did not finish


def gap_counts(ran: Coverage) -> tuple[int, int]:
    """How many observations are broken, and how many declined."""
    broken = sum(getattr(ran, status) for status in BROKEN)
    return broken, sum(getattr(ran, status) for status in DECLINED)
