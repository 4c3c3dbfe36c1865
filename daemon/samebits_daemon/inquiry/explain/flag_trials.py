"""Runs one case under one set of flags after another, and remembers what each gave."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce

from samebits.errors import UnavailableError
from samebits.records import Device, FlagValue, Status
from samebits_daemon import messages as m
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.messages import explain
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.flags.values import FLAGS, Flags, effective
from samebits_daemon.model.traces import Trace

# Reading these flags shows only ATen's setting. Setting them to that value may still change other
# libraries.
_READ_IN_PART = ("cpu_isa", "aten_isa")


@dataclass(eq=False)
class FlagTrial:
    """What the case gave on one device under one set of flags, over all its processes."""

    device: Device
    flags: Flags
    processes: int = 0
    status: Status = Status.OK
    reason: str = ""
    read_back: Flags = field(default_factory=dict)
    # One for each process:
    observed: list[Runs] = field(default_factory=list)
    counts: list[Counter[str]] = field(default_factory=list)
    seconds: float | None = None
    names: explain.TracedNames | None = None
    traces: list[Trace] = field(default_factory=list)
    untraced: str = ""  # why tracing failed

    @property
    def failure(self) -> str:
        return "" if self.status is Status.OK else f"{self.status}: {self.reason}"

    @property
    def runs(self) -> Runs:
        return reduce(Runs.then, self.observed, Runs())

    @property
    def results(self) -> Counter[str]:
        return sum(self.counts, Counter())

    def value(self, name: str) -> FlagValue | None:
        return self.flags.get(name, self.read_back.get(name, FLAGS[name].unset))

    def changed_by(self, flags: Flags) -> dict[str, FlagValue]:
        """The flags that apply to this device and do not have these values already."""
        together = {**self.flags, **flags}
        return {
            name: value
            for name, value in flags.items()
            if FLAGS[name].applies(self.device, together)
            and value != (self.flags.get(name) if name in _READ_IN_PART else self.value(name))
        }


class FlagTrials:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._known: dict[tuple[str, frozenset[tuple[str, FlagValue]]], FlagTrial] = {}

    def of(self, device: Device, flags: Flags) -> FlagTrial:
        applying = effective(flags, device)
        key = (device.id, frozenset(applying.items()))
        return self._known.setdefault(key, FlagTrial(device, applying))

    def adding(self, base: FlagTrial, flags: Flags) -> FlagTrial:
        changed = base.changed_by(flags)
        return self.of(base.device, {**base.flags, **changed}) if changed else base

    def ask(self, trial: FlagTrial, task: m.Task, timeout_seconds: float | None = None) -> m.Result:
        """Runs one task in a new process."""
        if timeout_seconds is None:
            return self.run(trial, [task])[0]
        with closing(self._inquiry.dispatcher.with_timeout(timeout_seconds)) as patient:
            return self.run(trial, [task], patient)[0]

    def run(
        self, trial: FlagTrial, tasks: Sequence[m.Task], dispatcher: TaskDispatcher | None = None
    ) -> list[m.Result]:
        """Runs the tasks in one new process. If timing or tracing fails, the trial still counts."""

        def on_read_back(flags: Flags) -> None:
            trial.read_back = flags

        dispatcher = dispatcher or self._inquiry.dispatcher
        batches = dispatcher.batches(
            trial.device, trial.flags, tasks, on_read_back, process=trial.processes
        )
        results = [each for batch in batches for each in batch]
        self._inquiry.raise_if_stopped()
        for task, result in results:
            if result.status is Status.LOST:
                raise UnavailableError(f"{trial.device.id} was lost: {result.reason}")
            if isinstance(task, m.Observe | explain.CountResults):
                trial.processes += 1
                if result.status is not Status.OK:
                    trial.status, trial.reason = result.status, result.reason
            if result.status is Status.OK:
                _absorb(trial, result.answer)
            elif isinstance(task, explain.TraceRuns | explain.TraceErrors):
                trial.untraced = result.reason
        return [result for _, result in results]


def _absorb(trial: FlagTrial, answer: m.Answer | None) -> None:
    match answer:
        case m.Ran():
            trial.observed.append(answer.runs)
        case explain.Counted():
            trial.counts.append(Counter(answer.by_digest))
        case explain.Timed():
            trial.seconds = min(answer.seconds, trial.seconds or answer.seconds)
        case explain.TracedNames():
            trial.names = answer
        case explain.Traced():
            trial.traces += answer.traces
