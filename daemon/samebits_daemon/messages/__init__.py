"""What passes between a sweep, a node agent and a runner.

Everything travels as MessagePack: the ends may run different Pythons, and only one has torch.

A runner is started as `python -m samebits_daemon.runner FD`, where FD is its end of a
`multiprocessing.connection.Connection`. It is sent one `Setup` and then lists of `Task`, and
answers each with one `Result`, in order. Before each it prints `BEGUN`, so that its output and its
death can be laid to the right task although the agent does not wait between tasks. It exits when
the connection closes, when its parent dies, and after a result that retires it.
"""

from functools import cached_property

from msgspec import Raw, Struct, msgpack

from samebits.records import Check, Device, FlagValue, Status
from samebits_daemon.messages import explain, repro, tolerances
from samebits_daemon.messages.message import Message
from samebits_daemon.model.cases import Case, Suite, Traits, WorkloadInfo
from samebits_daemon.model.evidence import ElementFloors, Runs

BEGUN = b"\0samebits task\n"


class Setup(Message, frozen=True):
    """Set the flags and open the device. Answered by `ReadBack`."""

    device: Device | None  # None: only probe
    flags: dict[str, FlagValue]
    inputs_folder: str  # a blob store to read from
    outputs_folder: str  # a blob store to write to, unless the other has the digest already


class Probe(Message, frozen=True):
    """Describe the CPU and every visible card. Answered by `Probed`."""

    node: str


class Load(Message, frozen=True):
    """Import a suite, before any task that names it. Answered by `Loaded`."""

    suite: Suite


class Freeze(Message, frozen=True):
    """Make a workload's inputs. Answered by `Frozen`."""

    suite: str
    workload: str
    dtype: str  # "": as they come


class TrialRun(Message, frozen=True):
    """Give a case its trial run. Answered by `TrialRunDone`."""

    case: Case
    forward_only: bool = False


class Observe(Message, frozen=True, gc=False):
    """Run one check. Answered by `Ran`."""

    case: Case
    check: Check
    repeats: int
    first: bool  # whether this is the observation's first process


class MakeReference(Message, frozen=True):
    """Run one check in float64. Answered by `Referenced`."""

    case: Case
    check: Check


class Perturb(Message, frozen=True):
    """See how far rounding can move a reference. Answered by `Moved`."""

    case: Case
    check: Check
    dtype: str  # what the reference was computed in; "" if that is not known
    flips: bool  # whether discrete choices may flip
    lowered_to: str = ""  # a lower precision than the case's own, in which to let them


class PerturbElements(Message, frozen=True):
    """See how far rounding can move each element of a reference. Answered by `ElementsMoved`."""

    case: Case
    check: Check
    dtype: str  # as in `Perturb`
    thorough: bool


InquiryTask = explain.Task | repro.Task | tolerances.Task
Task = (
    Probe
    | Load
    | Freeze
    | TrialRun
    | Observe
    | MakeReference
    | Perturb
    | PerturbElements
    | InquiryTask
)


class Tasks(tuple[Task, ...]):
    """Every device is given the same ones, so what follows from them is worked out once."""

    @cached_property
    def inputs(self) -> list[str]:
        """The digests that must be on the node before them."""
        cases = [task.case for task in self if not isinstance(task, Probe | Load | Freeze)]
        return list({d: None for case in cases for d in (case.inputs, case.upstream) if d})

    @cached_property
    def encoded(self) -> Raw:
        return Raw(msgpack.encode(tuple(self)))


class ReadBack(Message, frozen=True):
    flags: dict[str, FlagValue]


class BrokenCard(Struct, frozen=True):
    vendor: str
    index: int | None  # None: the vendor's cards could not even be counted
    reason: str


class Probed(Message, frozen=True):
    devices: tuple[Device, ...]  # without their ids
    broken: tuple[BrokenCard, ...] = ()


class Loaded(Message, frozen=True):
    workloads: tuple[WorkloadInfo, ...]


class Frozen(Message, frozen=True):
    cases: tuple[Case, ...]


class TrialRunDone(Message, frozen=True):
    traits: Traits


class Ran(Message, frozen=True):
    runs: Runs


class Referenced(Message, frozen=True):
    digest: str
    dtype: str = "float64"  # what it was computed in


class Moved(Message, frozen=True):
    by_output: dict[str, float]


class ElementsMoved(Message, frozen=True):
    floors: ElementFloors


InquiryAnswer = explain.Answer | repro.Answer | tolerances.Answer
Answer = (
    ReadBack
    | Probed
    | Loaded
    | Frozen
    | TrialRunDone
    | Ran
    | Referenced
    | Moved
    | ElementsMoved
    | InquiryAnswer
)


class Result(Message, frozen=True, gc=False):
    status: Status
    reason: str = ""
    seconds: float = 0.0
    answer: Answer | None = None
    tensors: tuple[str, ...] = ()  # the digests that the sweep should collect
    retire: bool = False  # the device is unusable in this process: start another


class Job(Message, frozen=True):
    """Tasks for one fresh runner, which is replaced only when it dies, hangs or retires."""

    device: Device
    flags: dict[str, FlagValue]
    suites: tuple[Suite, ...]
    tasks: tuple[Task, ...]
    timeout_seconds: float  # for each task
    # Preparing cases and references needs no fresh process, and starting one takes seconds.
    keep_alive: bool = False  # its runner waits for more tasks until the job is finished
    continues: str = ""  # a lingering job that is done, to which these tasks are added
    memory_limit_gib: float | None = None  # None: a share of the node's memory


class Batch(Message, frozen=True):
    """The results that have come in since the last batch: one for each task, in their order."""

    results: tuple[Result, ...]
    flags: dict[str, FlagValue]  # as read back; only in the first batch after a runner has started
    done: bool


def suite_of(task: Task) -> str | None:
    """The suite that must be loaded before this task."""
    if isinstance(task, Probe | Load):
        return None
    return task.suite if isinstance(task, Freeze) else task.case.suite
