"""The runner's tasks for `samebits tolerances`, and their answers."""

from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.evidence import Distance


class Repeating(Question, frozen=True):
    """The base of tasks that repeat a case until they have enough runs or run out of time."""

    runs: int
    steady_runs: int  # stop after this many if all agree; 0 for a case that is known to vary
    seconds: float  # no run is started after this time


class Bracket(Repeating, frozen=True):
    """Find each element's least and greatest value. Answered by `Bracketed`."""

    variant: str = ""  # under a check of pairs, run this form and its plain form


class Reenter(Repeating, frozen=True):
    """Make pairs of backward passes, as torch's gradcheck does. Answered by `Reentered`."""


class Bracketed(Message, frozen=True):
    runs: int
    # The digest of the result if every run gave the same, or else the digests of the two bounds. So
    # at most two results are sent, however many runs there were.
    bounds: tuple[str, ...]
    plain: tuple[str, ...] = ()  # the same for a variant's plain form


class Reentered(Message, frozen=True):
    runs: int
    nondet_tol: float  # the smallest value with which torch's gradcheck would have passed
    widest: Distance  # for each gradient, under the `backward` check's upstream gradients too


Task = Bracket | Reenter
Answer = Bracketed | Reentered
