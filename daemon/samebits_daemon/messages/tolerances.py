"""What a runner is asked for the sake of the tolerances."""

from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.evidence import Distance


class Repeating(Question, frozen=True):
    """A case is run again and again, and no more often than is worth while."""

    runs: int
    steady_runs: int  # enough, if they all agree; 0 for a case that is known to vary
    seconds: float  # after which no further run is begun


class Bracket(Repeating, frozen=True):
    """Find each element's least and greatest value. Answered by `Bracketed`."""


class Reenter(Repeating, frozen=True):
    """Make pairs of backward passes, as torch's gradcheck does. Answered by `Reentered`."""


class Bracketed(Message, frozen=True):
    runs: int
    # The digest of the one result that every run gave, or else those of the two bounds. So any
    # number of runs costs the traffic of two.
    bounds: tuple[str, ...]


class Reentered(Message, frozen=True):
    runs: int
    nondet_tol: float  # the least that torch's gradcheck would have passed
    widest: Distance  # for each gradient, under the `backward` check's upstream gradients too


Task = Bracket | Reenter
Answer = Bracketed | Reentered
