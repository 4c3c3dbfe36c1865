"""What a runner is asked in order to explain a finding."""

from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.model.traces import Trace


class CountResults(Question, frozen=True, kw_only=True):
    """Run it again and again. Answered by `Counted`."""

    variant: str = ""
    least: int  # runs, however long they take
    most: int
    seconds: float
    enough: int  # stop once so many runs have differed from the most common result


class TimeCall(Question, frozen=True):
    """Time the workload, and its backward pass unless the check is forward. Gives `Timed`."""


class TraceNames(Question, frozen=True):
    """See what it runs. Answered by `TracedNames`."""


class TraceRuns(Question, frozen=True, kw_only=True):
    """Trace up to `most` runs. Answered by `Traced`: the first, and the soonest to leave it."""

    variant: str = ""
    plain: bool = False  # trace what the variant is compared with, and not the variant
    canonical: bool = False  # bring ops that have several right answers to one
    most: int = 1
    seconds: float = 0.0


class TraceErrors(Question, frozen=True):
    """Trace one run, and hold each op against itself in float64. Answered by `Traced`."""

    limits: RoundingLimits


class Counted(Message, frozen=True):
    by_digest: dict[str, int]


class Timed(Message, frozen=True):
    seconds: float  # the least


class TracedNames(Message, frozen=True):
    ops: frozenset[str]
    dtypes: frozenset[str]


class Traced(Message, frozen=True):
    traces: tuple[Trace, ...]


Task = CountResults | TimeCall | TraceNames | TraceRuns | TraceErrors
Answer = Counted | Timed | TracedNames | Traced
