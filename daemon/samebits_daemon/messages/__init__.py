"""The messages between a sweep, a node agent and a runner.

Everything is sent as MessagePack, because the ends may run different Pythons and only one has
torch.

A runner is started as `python -m samebits_daemon.runner FD`, where FD is its end of a
`multiprocessing.connection.Connection`. It receives one `Setup` and then lists of `Task`, and
answers each with one `Result`, in order. Before each it prints the marker `BEGUN`. The agent does
not wait between tasks, so it uses these markers to tell which task printed a line, timed out or
crashed. The runner exits when the connection closes, when its parent dies, and after a result with
`retire` set.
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
    outputs_folder: str  # a blob store to write to, unless the inputs folder has the digest
    memory_limit: int = 0  # the bytes at which the runner is killed; 0 if that is not known
    largest_case: int = 0  # the bytes of the largest inputs that the node can hold; likewise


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
    dtype: str  # "": keep the workload's own dtypes
    tensors: tuple[str, ...] = ()  # the files that it reads, which a capture has brought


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
    """Measure how far rounding can move a reference. Answered by `Moved`."""

    case: Case
    check: Check
    dtype: str  # what the reference was computed in; "" if that is not known
    flips: bool  # whether discrete choices may flip
    lowered_to: str = ""  # flip them in this precision instead of the case's own


class PerturbElements(Message, frozen=True):
    """Measure how far rounding can move each element. Answered by `ElementsMoved`."""

    case: Case
    check: Check
    dtype: str  # as in `Perturb`
    thorough: bool


Examination = TrialRun | MakeReference | Perturb | PerturbElements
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
    """Tasks that many devices share. Their inputs and their encoding are computed once."""

    @cached_property
    def inputs(self) -> list[str]:
        """The digests of the tensors that must be on the node before the tasks run."""
        cases = [task.case for task in self if not isinstance(task, Probe | Load | Freeze)]
        files = [digest for case in cases for digest in case.files]
        files += [digest for task in self if isinstance(task, Freeze) for digest in task.tensors]
        return list(dict.fromkeys(files))

    @cached_property
    def large_cases(self) -> dict[int, Case]:
        """The cases that have large storages, by the index of their task."""
        cases = enumerate(getattr(task, "case", None) for task in self)
        return {index: case for index, case in cases if case and case.large}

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
    """Tasks for one fresh runner. It is replaced only if it dies, hangs or sets `retire`."""

    device: Device
    flags: dict[str, FlagValue]
    suites: tuple[Suite, ...]
    tasks: tuple[Task, ...]
    timeout_seconds: float  # for each task
    # Preparing cases and references needs no fresh process, and starting one takes seconds.
    keep_alive: bool = False  # its runner waits for more tasks until the job is finished
    continues: str = ""  # the id of an idle `keep_alive` job to add these tasks to
    memory_limit_gib: float | None = None  # None: a share of the node's memory
    # Runners with one number may be forked from one process. None: it shares its hash seed and its
    # memory layout with no other runner.
    process: int | None = None
    processes: int = 1  # how many numbers later jobs will use, so that they can be got ready
    observes_later: bool = False  # it only imports now, and a job that continues it will observe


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
