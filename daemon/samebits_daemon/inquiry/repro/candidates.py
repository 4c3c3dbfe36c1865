"""Finds a finding's evidence in the store, and tries other cases for it on the fleet."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from samebits.errors import InvalidRequestError, NotFoundError, UnavailableError
from samebits.records import Check, Device, Finding, Kind, Status
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.repro.targets import ReproTarget, TargetFinder
from samebits_daemon.judge.baseline.matching import ComparedSweep as Swept
from samebits_daemon.judge.baseline.matching import SweepMatching
from samebits_daemon.messages import Observe, Ran, Result, Task
from samebits_daemon.messages.repro import CaseCut, CaseRepeated, CutCase, RepeatCase, Window
from samebits_daemon.model.cases import Case
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.findings import DEFECTS, RACES
from samebits_daemon.tensors.blob_store import DamagedTensorError

_AGAINST_STORED = (Kind.SUSPECT_DEVICE, Kind.DRIFT)
# A race is reliable if the runs differ in each of this many pairs. A script makes far more runs.
_PAIRS = 8
_PROCESSES = 4  # among which to look for two that differ
_LEAST_SECONDS = 120.0  # for a script, which starts torch once or more


@dataclass(frozen=True)
class ComparedRun:
    device: Device  # as it was in the sweep
    config: Config
    sweep: str


class Candidates:
    """Tries smaller cases. Each side keeps one runner for all of them, until `close` is called."""

    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        self._inquiry, self._finding = inquiry, finding
        self.case, self.check = inquiry.case_of(finding), finding.check
        if finding.kind in _AGAINST_STORED and self.check is Check.GRADGRADCHECK:
            raise InvalidRequestError(
                "gradgradcheck keeps only digests, so a script has no result to compare with: "
                "sweep the workload with --check backward, and give that finding"
            )
        if finding.kind in _AGAINST_STORED and self.check is Check.GRADCHECK:
            self.check = Check.BACKWARD  # it has the same gradients, and keeps their values
        device, config = inquiry.swept[finding.devices[0]], inquiry.configs[finding.config]
        self.ours = ComparedRun(device, config, inquiry.sweep.id)
        self.theirs = self._other_side()
        self.script_seconds = max(_LEAST_SECONDS, inquiry.sweep.request.timeout_seconds)
        self._finder = TargetFinder(inquiry, finding, self.check)
        # By device, config and process.
        self._dispatchers: dict[tuple[str, str, int], TaskDispatcher] = {}
        self._disagreeing: tuple[int, ...] | None = None
        self._open = ExitStack()

    def close(self) -> None:
        self._open.close()

    def _other_side(self) -> ComparedRun | None:
        inquiry, finding, ours = self._inquiry, self._finding, self.ours
        match finding.kind:
            case Kind.CONFIG_MISMATCH:
                return replace(ours, config=inquiry.configs[finding.other_config])
            case Kind.DEVICE_MISMATCH:
                return replace(ours, device=inquiry.swept[finding.devices[-1]])
            case Kind.SUSPECT_DEVICE:
                return replace(ours, device=inquiry.swept[finding.peers[0]])
            case Kind.DRIFT:
                return self._in_the_baseline()
        return None

    def _in_the_baseline(self) -> ComparedRun:
        inquiry, store = self._inquiry, self._inquiry.store
        diff = store.baselines.get_diff(inquiry.sweep.id)
        try:
            baseline = store.sweeps.get_sweep(
                diff.before if diff else inquiry.sweep.request.baseline
            )
        except NotFoundError:
            raise NotFoundError(
                f"the baseline of sweep {inquiry.sweep.id} is gone, and with it the result "
                "that a script would compare with"
            ) from None
        before = Swept(
            sweep=baseline, devices={d.id: d for d in store.sweeps.list_devices(baseline.id)}
        )
        matched = SweepMatching(before, Swept(sweep=inquiry.sweep, devices=inquiry.swept))
        device, name = matched.devices[self.ours.device.id], matched.configs[self.ours.config.name]
        return ComparedRun(
            before.devices[device], Config(name, dict(before.configs[name])), baseline.id
        )

    @property
    def _sides(self) -> list[ComparedRun]:
        return [self.ours, self.theirs] if self.theirs else [self.ours]

    @cached_property
    def why_not_again(self) -> str:
        """Why the other side cannot be run on other inputs, or ""."""
        if self._finding.kind in DEFECTS:
            return "a finding of this kind is not shrunk"
        if self._finding.kind is Kind.DRIFT:
            return "the baseline has a result for these inputs only"
        try:
            self._inquiry.device(self._sides[-1].device.id)
        except UnavailableError:
            return f"{self._sides[-1].device.id} is not among the devices here"
        return ""

    def recorded(self) -> ReproTarget | None:
        """The finding as the sweep saw it. None if the store no longer has its results."""
        if self._finding.kind in DEFECTS:
            shown = any(
                each.finding_kind is self._finding.kind for each in self.case.defects(self.check)
            )
            return ReproTarget(case=self.case) if shown else None
        found = [self._stored(side) for side in self._sides]
        if self._finding.kind in RACES:
            runs = found[0].runs if found[0] else Runs()
            across = self._finding.kind is Kind.NONDETERMINISTIC and not runs.steady
            across &= not runs.differed_in_process
            return ReproTarget(
                case=self.case, variant=self._finding.variant, across_processes=across
            )
        with suppress(DamagedTensorError):
            sides = [each for each in found if each]
            return self._finder.target(self.case, sides) if len(sides) == len(found) else None
        return None

    def _stored(self, side: ComparedRun) -> Observed | None:
        def frozen(case: Case) -> object:
            return case.suite, case.workload, case.sample, case.dtype, case.inputs

        wanted = (self.check, side.config.name, side.device.id)
        for case, observations in self._inquiry.store.evidence.observations_by_case(side.sweep):
            if frozen(case) == frozen(self.case):
                return next(
                    (o for o in observations if (o.check, o.config, o.device) == wanted), None
                )
        return None

    def tried(self, case: Case, like: ReproTarget | None = None) -> ReproTarget | None:
        """Runs a case. None unless it shows the finding reliably, and in the same way as `like`."""
        if like and self._finding.kind in RACES:
            return replace(like, case=case) if self._races(case, like) else None
        sides = []
        for side in self._sides:
            task = Observe(case, self.check, self._inquiry.sweep.request.repeats, first=True)
            result = self.ask(task, side)
            if result.status is not Status.OK or not isinstance(result.answer, Ran):
                return None
            sides.append(
                Observed(
                    case=case.id,
                    check=self.check,
                    config=side.config.name,
                    device=side.device.id,
                    status=Status.OK,
                    runs=result.answer.runs,
                )
            )
        found = self._finder.target(case, sides, like)
        return found if found and (like is None or found.can_replace(like)) else None

    def _races(self, case: Case, like: ReproTarget) -> bool:
        if like.across_processes:
            runs = [self._repeated(case, like, process) for process in self._differing(like)]
            steady = all(len(each.digests) == 1 for each in runs)
            return bool(runs) and steady and runs[0].digests != runs[1].digests
        pairs = (self._repeated(case, like, 0) for _ in range(_PAIRS))
        if self._finding.kind is Kind.NOT_REENTRANT:
            allowed = float(self.ours.config.flags.get("nondet_tol", 0.0))
            return all((each.nondet_tol or 0.0) > allowed for each in pairs)
        return not any(each.steady for each in pairs)

    def _differing(self, like: ReproTarget) -> tuple[int, ...]:
        """Two runners that disagree on the sweep's own case, if there are such."""
        if self._disagreeing is None:
            first = self._repeated(self.case, like, 0).digests
            others = range(1, _PROCESSES)
            odd = (p for p in others if self._repeated(self.case, like, p).digests != first)
            self._disagreeing = next(((0, process) for process in odd), ())
        return self._disagreeing

    def _repeated(self, case: Case, like: ReproTarget, process: int) -> Runs:
        answer = self.ask(RepeatCase(case, self.check, 2, like.variant), process=process).answer
        return answer.runs if isinstance(answer, CaseRepeated) else Runs()

    def cut(self, case: Case, windows: tuple[Window, ...]) -> Case | None:
        # Always on a CPU: an index out of range would ruin an accelerator's process.
        side = self.ours
        if side.device.vendor != "cpu":
            side = replace(side, device=self._inquiry.cpus[0], config=Config("", {}))
        answer = self.ask(CutCase(case, self.check, windows), side).answer
        return answer.case if isinstance(answer, CaseCut) else None

    def ask(self, task: Task, side: ComparedRun | None = None, process: int = 0) -> Result:
        inquiry, side = self._inquiry, side or self.ours
        if (key := (side.device.id, side.config.name, process)) not in self._dispatchers:
            dispatcher = inquiry.dispatcher.with_timeout(timeout_seconds=2 * self.script_seconds)
            self._dispatchers[key] = self._open.enter_context(closing(dispatcher))
        device = inquiry.device(side.device.id)
        batches = self._dispatchers[key].batches(device, side.config.flags, [task], kept_runner=0)
        ((_, result),) = (each for batch in batches for each in batch)
        inquiry.raise_if_stopped()
        return result
