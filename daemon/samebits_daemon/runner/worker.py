"""Carries out a runner's tasks, and turns whatever goes wrong into a result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import torch

from samebits.errors import LimitError
from samebits.records import Check, Status
from samebits_daemon import messages as m
from samebits_daemon.messages.explaining import Task as ExplainingTask
from samebits_daemon.messages.reproducing import Task as ReproducingTask
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.evidence import Runs
from samebits_daemon.runner import explaining, nudging, reproducing, tolerating
from samebits_daemon.runner.checks import gradcheck, repeats, transforms, variants
from samebits_daemon.runner.checks.pairs import observe_pairs
from samebits_daemon.runner.failures import PartialError, UnsupportedError, classify
from samebits_daemon.runner.flags import ActiveFlags, isolate_caches
from samebits_daemon.runner.freezing import freeze
from samebits_daemon.runner.health import settled
from samebits_daemon.runner.inputs import FrozenInputs
from samebits_daemon.runner.outputs import to_result
from samebits_daemon.runner.probe import open_device, probe
from samebits_daemon.runner.reference import reference
from samebits_daemon.runner.seeding import seed_everything
from samebits_daemon.runner.subject import Subject
from samebits_daemon.runner.survey import survey
from samebits_daemon.runner.upstream import Upstream
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.suites.workload import Workload
from samebits_daemon.tensors.shelf import Bytes, Shelf, digest_of

# Of one file of tensors. It is copied whole several times, and measured in float64.
MOST_BYTES = 1 << 30

CHECKS: dict[Check, Callable[[Subject, m.Observe, repeats.Keep], Runs]] = {
    Check.FORWARD: repeats.observe,
    Check.BACKWARD: repeats.observe,
    Check.GRADCHECK: gradcheck.observe,
    Check.GRADGRADCHECK: gradcheck.observe,
    Check.TRANSFORMS: partial(observe_pairs, transforms.pairs),
    Check.VARIANTS: partial(observe_pairs, variants.pairs),
}


class Worker:
    def __init__(self, setup: m.Setup) -> None:
        self._setup = setup
        self._inputs = Shelf(Path(setup.inputs_folder))
        self._outputs = Shelf(Path(setup.outputs_folder))
        self._device = torch.device("cpu")
        self._flags: ActiveFlags | None = None
        # A file may set torch's default dtype as it is imported, for its own workloads.
        self._suites: dict[str, tuple[Suite, dict[str, Workload], torch.dtype]] = {}
        self._kept: list[str] = []
        self._frozen = lru_cache(1)(lambda digest: FrozenInputs(self._inputs.get(digest)))
        self._upstream = lru_cache(8)(lambda digest: Upstream(self._inputs.get(digest)))

    def perform(self, task: m.Setup | m.Task) -> m.Result:
        started = time.perf_counter()
        self._kept = []
        status, reason, answer = Status.OK, "", None
        try:
            answer = self._answer(task)
        except BaseException as error:  # a workload may even call sys.exit
            status, reason = classify(error)
            answer = m.Ran(error.runs) if isinstance(error, PartialError) else None
        seconds = time.perf_counter() - started
        tensors = tuple(dict.fromkeys(self._kept)) if status is Status.OK else ()
        result = m.Result(status, reason, seconds, answer, tensors, retire=not self._recover())
        return settled(self._device, result)

    def _answer(self, task: m.Setup | m.Task) -> m.Answer:
        match task:
            case m.Setup():
                if task.device is None:
                    return m.ReadBack({})
                isolate_caches(self._outputs.folder)
                self._flags = ActiveFlags(task.flags, task.device)
                self._device = open_device(task.device)
                return m.ReadBack(self._flags.read_back)
            case m.Probe():
                return probe(task.node)
            case m.Load():
                seed_everything()  # weights made at import must be the same in every process
                with _never_refusing():
                    workloads = load_suite(task.suite)
                self._suites[task.suite.name] = (task.suite, workloads, torch.get_default_dtype())
                return m.Loaded(tuple(workload.info for workload in workloads.values()))
            case m.Freeze():
                suite, workload = self._workload(task.suite, task.workload)
                with _never_refusing():
                    return m.Frozen(tuple(freeze(suite, workload, task.dtype, self._keep)))
            case m.Observe():
                return m.Ran(CHECKS[task.check](self._supported(task), task, self._keep))
            case m.Survey() | m.MakeReference() | m.Nudge():
                with _never_refusing():
                    return self._examine(task)
        return self._inquire(task)

    def _inquire(self, task: m.InquiryTask) -> m.Answer:
        subject = self._supported(task)
        if isinstance(task, ExplainingTask):
            return explaining.answer(task, subject, self._keep)
        if isinstance(task, ReproducingTask):
            return reproducing.answer(task, subject, self._keep)
        return tolerating.answer(task, subject, self._keep)

    def _supported(self, task: m.Observe | m.InquiryTask) -> Subject:
        subject = self._subject(task.case, task.check)
        if reason := subject.workload.lacks(task.case, task.check, self._device):
            raise UnsupportedError(reason)
        return subject

    def _examine(self, task: m.Survey | m.MakeReference | m.Nudge) -> m.Answer:
        if isinstance(task, m.Survey):
            subjects = (self._subject(task.case, c) for c in (Check.FORWARD, Check.BACKWARD))
            return m.Surveyed(survey(*subjects))
        subject = self._subject(task.case, task.check)
        if isinstance(task, m.MakeReference):
            return m.Referenced(self._keep(to_result(reference(subject, task.check))))
        if task.flips:
            return m.Moved(nudging.flips(subject, task.check, task.lowered_to))
        return m.Moved(nudging.floors(subject, task.check))

    def _workload(self, suite_name: str, name: str) -> tuple[Suite, Workload]:
        suite, workloads, default_dtype = self._suites[suite_name]
        if name not in workloads:
            raise UnsupportedError(
                f"suite {suite_name} has no {name} under torch {torch.__version__}"
            )
        torch.set_default_dtype(default_dtype)
        return suite, workloads[name]

    def _subject(self, case: Case, check: Check) -> Subject:
        workload = self._workload(case.suite, case.workload)[1]
        return Subject(
            case=case,
            workload=workload,
            function=workload.function(case, check),
            flags=self._flags.read_back if self._flags else {},
            inputs=self._frozen(case.inputs),
            upstream=self._upstream(case.upstream) if case.upstream else None,
            device=self._device,
            features=self._setup.device.features if self._setup.device else (),
        )

    def _keep(self, parts: list[Bytes]) -> str:
        if (size := sum(map(len, parts))) > MOST_BYTES:
            raise LimitError(
                f"its inputs or its result take {size / 2**30:.2f} GiB, and the most is"
                f" {MOST_BYTES / 2**30:g} GiB: return less, or split the workload"
            )
        digest = digest_of(parts)
        if digest not in self._inputs:
            self._outputs.put(*parts)
        self._kept.append(digest)  # the store may have lost what this node still has
        return digest

    def _recover(self) -> bool:
        """Make ready for the next task. False if the flags are past mending."""
        try:
            torch.set_default_dtype(torch.float32)
            return self._flags is None or self._flags.restore()
        except Exception:
            return False


@contextmanager
def _never_refusing() -> Iterator[None]:
    """Inputs, trial runs and references are wanted even of an op with no deterministic form."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(min(mode, 1))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
