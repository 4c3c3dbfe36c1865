"""Carries out a runner's tasks, and turns whatever goes wrong into a result."""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache, partial
from pathlib import Path

import torch
from msgspec.structs import replace

from samebits.records import Check, Status
from samebits_daemon import messages as m
from samebits_daemon.messages.explain import Task as ExplainingTask
from samebits_daemon.messages.repro import Task as ReproducingTask
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.evidence import ElementFloors
from samebits_daemon.runner import explain_tasks, tolerance_tasks
from samebits_daemon.runner.case.freezing import freeze
from samebits_daemon.runner.case.open_inputs import OpenInputs
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.case.upstream import Upstream
from samebits_daemon.runner.checks.by_name import observe
from samebits_daemon.runner.devices.flags import ActiveFlags, isolate_caches
from samebits_daemon.runner.devices.health import synchronised
from samebits_daemon.runner.devices.probe import open_device, probe
from samebits_daemon.runner.reference import floors
from samebits_daemon.runner.reference.element_floors import element_floors
from samebits_daemon.runner.reference.float64 import reference_dtype, widest_reference
from samebits_daemon.runner.repro import tasks
from samebits_daemon.runner.result_writer import ResultWriter
from samebits_daemon.runner.torch_import import importing
from samebits_daemon.runner.trial_run.traits import trial_run
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.suites.workload import Workload
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.tensors.results import pack_result
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.failures import PartialError, classify
from samebits_daemon.torch_core.outputs import dtype_name
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.seeding import seed_everything

# The rest of a task, once the device has done its part. It touches only the host's memory.
Rest = Callable[[], m.Answer]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Worker:
    def __init__(self, setup: m.Setup) -> None:
        self._setup = setup
        self._inputs = BlobStore(Path(setup.inputs_folder))
        self._outputs = BlobStore(Path(setup.outputs_folder))
        self._device = torch.device("cpu")
        self._flags: ActiveFlags | None = None
        # A file may set torch's default dtype as it is imported, for its own workloads.
        self._suites: dict[str, tuple[Suite, dict[str, Workload], torch.dtype]] = {}
        self._last: Workload | None = None
        self._open = OpenInputs(self._inputs)
        self._upstream = lru_cache(8)(lambda digest: Upstream(self._inputs.get(digest)))

    def perform(self, task: m.Setup | m.Task) -> tuple[Callable[[], m.Result], bool]:
        """Does the device's part of a task.

        Returns a function that makes the result, and whether this process must end.
        """
        started, keep = time.perf_counter(), ResultWriter(self._inputs, self._outputs)
        status, reason, answer, rest = Status.OK, "", None, None
        try:
            outcome = self._open.verified(lambda: self._answer(task, keep))
            answer, rest = (None, outcome) if callable(outcome) else (outcome, None)
        except BaseException as error:  # a workload may even call sys.exit
            status, reason = classify(error)
            answer = m.Ran(error.runs) if isinstance(error, PartialError) else None
        seconds = time.perf_counter() - started
        result = m.Result(status, reason, seconds, answer, retire=not self._recover())
        result = synchronised(self._device, result)
        return partial(_finished, result, rest, keep), result.retire

    def _answer(self, task: m.Setup | m.Task, keep: ResultWriter) -> m.Answer | Rest:
        match task:
            case m.Observe():
                runs = observe(self._supported(task), task, keep)
                return (lambda: m.Ran(runs())) if callable(runs) else m.Ran(runs)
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
                with _allowing_nondeterminism(), nullcontext() if task.suite.path else importing():
                    workloads = load_suite(task.suite, self._inputs)
                self._suites[task.suite.name] = (task.suite, workloads, torch.get_default_dtype())
                return m.Loaded(tuple(workload.info for workload in workloads.values()))
            case m.Freeze():
                suite, workload = self._workload(task.suite, task.workload)
                # The built-in suites have no large inputs, and their cases' ids must stay.
                split, most = bool(suite.path), self._setup.largest_case
                with _allowing_nondeterminism():
                    cases = freeze(
                        suite, workload, task.dtype, keep, split=split, largest_case=most
                    )
                    return m.Frozen(tuple(cases))
            case m.TrialRun() | m.MakeReference() | m.Perturb() | m.PerturbElements():
                with _allowing_nondeterminism():
                    return self._examine(task, keep)
        return self._inquire(task, keep)

    def _inquire(self, task: m.InquiryTask, keep: ResultWriter) -> m.Answer:
        prepared = self._supported(task)
        if isinstance(task, ExplainingTask):
            return explain_tasks.answer(task, prepared, keep)
        if isinstance(task, ReproducingTask):
            return tasks.answer(task, prepared, keep)
        return tolerance_tasks.answer(task, prepared, keep)

    def _supported(self, task: m.Observe | m.InquiryTask) -> PreparedCase:
        prepared = self._prepared(task.case, task.check)
        if reason := prepared.workload.lacks(task.case, task.check, self._device):
            raise UnsupportedError(reason)
        return prepared

    def _examine(self, task: m.Examination, keep: ResultWriter) -> m.Answer:
        _reuse_memory()
        if isinstance(task, m.TrialRun):
            forward = self._prepared(task.case, Check.FORWARD)
            try:
                backward = None if task.forward_only else self._prepared(task.case, Check.BACKWARD)
                return m.TrialRunDone(trial_run(forward, backward))
            except Exception as error:
                if reason := forward.workload.lacks(task.case, Check.FORWARD, self._device):
                    raise UnsupportedError(reason) from error
                raise
        prepared = self._prepared(task.case, task.check)
        if isinstance(task, m.MakeReference):
            tensors, dtype = widest_reference(prepared, task.check)
            return m.Referenced(keep(to_result(tensors)), dtype_name(dtype))
        dtype = getattr(torch, task.dtype) if task.dtype else reference_dtype(prepared, task.check)
        if isinstance(task, m.PerturbElements):
            digest = keep(pack_result(element_floors(prepared, task.check, dtype, task.thorough)))
            largest = prepared.inputs.largest
            return m.ElementsMoved(
                ElementFloors(digest=digest, thorough=task.thorough, largest_input=largest)
            )
        if task.flips:
            return m.Moved(floors.flips(prepared, task.check, dtype, task.lowered_to))
        return m.Moved(floors.floors(prepared, task.check, dtype))

    def _workload(self, suite_name: str, name: str) -> tuple[Suite, Workload]:
        suite, workloads, default_dtype = self._suites[suite_name]
        if name not in workloads:
            raise UnsupportedError(
                f"suite {suite_name} has no {name} under torch {torch.__version__}"
            )
        _default_to(default_dtype)
        self._last = workloads[name]
        if self._last.neighbours:
            self._last.neighbours.activate()
        return suite, self._last

    def _prepared(self, case: Case, check: Check) -> PreparedCase:
        workload = self._workload(case.suite, case.workload)[1]
        return PreparedCase(
            case=case,
            workload=workload,
            function=workload.function(case, check),
            flags=self._flags.read_back if self._flags else {},
            inputs=self._open.of(case, check, workload, self._device),
            upstream=self._upstream(case.upstream) if case.upstream else None,
            device=self._device,
            features=self._setup.device.features if self._setup.device else (),
            store=self._inputs,
            memory_limit=self._setup.memory_limit,
        )

    def _recover(self) -> bool:
        """Prepares for the next task. Returns False if the flags could not be restored."""
        try:
            _default_to(torch.float32)
            if self._last:  # the next workload may share its model, and needs the memory
                self._last.captured.bind({})
            return self._flags is None or self._flags.restore()
        except Exception:
            return False


def _finished(result: m.Result, rest: Rest | None, keep: ResultWriter) -> m.Result:
    if result.status is not Status.OK:
        return result
    started = time.perf_counter()
    try:
        answer = rest() if rest else result.answer
    except Exception as error:
        return m.Result(*classify(error), result.seconds, retire=result.retire)
    seconds = result.seconds + time.perf_counter() - started
    return replace(result, seconds=seconds, answer=answer, tensors=tuple(keep.kept))


@cache
def _reuse_memory() -> None:
    """Makes glibc keep large blocks.

    By default it returns each to the kernel, and the next one costs a page fault for every page.

    Observations do not use this, so that they see the same allocator as users' programs.
    """
    with suppress(AttributeError):  # another libc
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def _default_to(dtype: torch.dtype) -> None:
    if torch.get_default_dtype() is not dtype:  # setting it takes as long as a small op
        torch.set_default_dtype(dtype)


@contextmanager
def _allowing_nondeterminism() -> Iterator[None]:
    """Lets ops with no deterministic form run. Inputs, trial runs and references need them."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(min(mode, 1))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
