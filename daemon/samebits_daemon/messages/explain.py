"""The runner's tasks for `samebits explain`, and their answers."""

from enum import StrEnum

from samebits.records import FirstOp
from samebits_daemon.messages.message import Message, Question
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.model.traces import Trace

# The suite of an op that was taken out of a workload. A runner then need not load the model.
LONE_OP = Suite(
    name="lone op",
    digest="1",
    path="lone_op.py",
    source=b"import samebits\n\nsamebits.workload(inputs=tuple, name='lone op')(tuple)\n",
)
MANY_OPS = 16  # in a smaller workload, an op alone costs as much to try as the whole


class Symptom(StrEnum):
    """What shows a finding."""

    BITS = "bits"  # any difference
    FAULT = "fault"  # a difference beyond rounding
    VARIES = "varies"  # a difference between runs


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
    canonical: bool = False  # normalise the outputs of ops that have several right answers
    most: int = 1
    seconds: float = 0.0


class TraceErrors(Question, frozen=True):
    """Trace one run, and compare each op with the same op in float64. Answered by `Traced`."""

    limits: RoundingLimits


class Locate(Question, frozen=True, kw_only=True):
    """The base of the tasks that compare values. They are answered by `Located`."""

    limits: RoundingLimits
    symptom: Symptom
    variant: str = ""
    output: str = ""  # the one that differs most


class TraceForms(Locate, frozen=True, kw_only=True):
    """Find where a variant parts from its plain form."""


class TraceWidened(Locate, frozen=True, kw_only=True):
    """Find where the workload runs other code than its reference."""


class NarrowCompiled(Locate, frozen=True, kw_only=True):
    """Find the smallest region of the compiled code that shows it."""

    seconds: float  # no region is compiled after this time


class TraceGradient(Question, frozen=True):
    """Find the backward pass that makes this input's gradient wrong. Answered by `Located`."""

    input: str


class TakeOp(Question, frozen=True):
    """Make a case of the op that a trace has at this position. Answered by `Located`."""

    op: FirstOp
    variant: str
    canonical: bool


class TryOp(Question, frozen=True):
    """Run the case of a lone op, until two runs differ. Answered by `OpTried`."""

    runs: int
    seconds: float


class Located(Message, frozen=True):
    first_op: FirstOp
    note: str = ""
    lone: Case | None = None  # the op with its inputs, for `TryOp`
    idle_flags: tuple[str, ...] = ()  # Inductor's, under which the region still shows it


class OpTried(Message, frozen=True):
    digest: str
    varies: bool
    gap: float  # between the two forms of the op, if it has two


class Counted(Message, frozen=True):
    by_digest: dict[str, int]


class Timed(Message, frozen=True):
    seconds: float  # of the fastest run


class TracedNames(Message, frozen=True):
    ops: frozenset[str]
    dtypes: frozenset[str]


class Traced(Message, frozen=True):
    traces: tuple[Trace, ...]


Locating = TraceForms | TraceWidened | NarrowCompiled | TraceGradient | TakeOp
Task = CountResults | TimeCall | TraceNames | TraceRuns | TraceErrors | Locating | TryOp
Answer = Counted | Timed | TracedNames | Traced | Located | OpTried
