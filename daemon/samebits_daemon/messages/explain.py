"""The runner's tasks for `samebits explain`, and their answers."""

from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.model.traces import Trace


class CountResults(Question, frozen=True, kw_only=True):
    """Run the case many times, and count each distinct result. Answered by `Counted`."""

    variant: str = ""
    least: int  # the fewest runs to make, however long they take
    most: int
    seconds: float
    enough: int  # stop once so many runs have differed from the most common result


class TimeCall(Question, frozen=True):
    """Time the workload, and its backward pass unless the check is forward. Gives `Timed`."""


class TraceNames(Question, frozen=True):
    """List the ops and dtypes that the case uses. Answered by `TracedNames`."""


class TraceRuns(Question, frozen=True, kw_only=True):
    """Trace up to `most` runs. Answered by `Traced`.

    The answer holds the first run, and the run that diverges from it earliest.
    """

    variant: str = ""
    plain: bool = False  # trace what the variant is compared with, and not the variant
    canonical: bool = False  # normalise the outputs of ops that have several right answers
    most: int = 1
    seconds: float = 0.0


class TraceErrors(Question, frozen=True):
    """Trace one run, and compare each op with the same op in float64. Answered by `Traced`."""

    limits: RoundingLimits


class Counted(Message, frozen=True):
    by_digest: dict[str, int]


class Timed(Message, frozen=True):
    seconds: float  # of the fastest run


class TracedNames(Message, frozen=True):
    ops: frozenset[str]
    dtypes: frozenset[str]


class Traced(Message, frozen=True):
    traces: tuple[Trace, ...]


Task = CountResults | TimeCall | TraceNames | TraceRuns | TraceErrors
Answer = Counted | Timed | TracedNames | Traced
