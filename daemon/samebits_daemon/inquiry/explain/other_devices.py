"""Mismatches whose other side is another device or an earlier sweep, which may be out of reach."""

from collections.abc import Iterator, Sequence

from samebits.errors import NotFoundError, UnavailableError
from samebits.records import Finding, Fix, Kind, Status
from samebits_daemon.inquiry.explain import first_op
from samebits_daemon.inquiry.explain.flag_trials import FlagTrial
from samebits_daemon.inquiry.explain.mismatches import MismatchReplay, Results, results_of
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.judge.baseline.environment import source_of
from samebits_daemon.judge.baseline.matching import ComparedSweep, SweepMatching
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.flags.cures import Cause, Cure
from samebits_daemon.model.names import listed


class _Elsewhere(MismatchReplay):
    """A side that cannot be run again is represented by the result that a sweep recorded."""

    recorded: Runs | None = None

    def record(self, sweep_id: str, device: str, config: str) -> Runs:
        case, store = self.case, self.inquiry.store
        wanted = (case.suite, case.workload, case.sample, case.dtype, self.check, device, config)
        for each, observations in store.evidence.observations_by_case(sweep_id):
            for observed in observations:
                lane = (observed.check, observed.device, observed.config)
                if (each.suite, each.workload, each.sample, each.dtype, *lane) == wanted:
                    if observed.status is Status.OK:
                        return observed.runs
                    break
        raise NotFoundError(f"sweep {sweep_id} has no result of this case on {device} to go by")

    def pair(self, sides: Sequence[Runs]) -> tuple[Results, Results]:
        ours, theirs = (
            results_of(runs, self.finding.variant) for runs in (sides[0], self.recorded or sides[1])
        )
        stored = [digest for digest in theirs.stored if digest in self.inquiry.store.tensors]
        return ours, theirs._replace(stored=stored)

    def trace(self, sides: Sequence[FlagTrial]) -> first_op.TraceResult:
        if self.recorded is None:
            return super().trace(sides)
        return first_op.no_first_op("the other side cannot be run again, and so cannot be traced")

    def trace_fix(self, fix: Fix) -> first_op.TraceResult | None:
        return None if self.recorded is None else self.trace_against(fix)


class BetweenDevices(_Elsewhere):
    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        super().__init__(inquiry, finding)
        self.bit_for_bit = finding.kind is Kind.SUSPECT_DEVICE
        others = finding.peers if self.bit_for_bit else finding.devices[-1:]
        flags = inquiry.configs[finding.config].flags
        for other in others:
            try:
                self.bases.append(self.trials.of(inquiry.device(other), flags))
                break
            except UnavailableError:
                continue
        else:
            other = others[0]
            self.recorded = self.record(inquiry.sweep.id, other, finding.config)
            self.notes.append(
                f"{other} is not among the devices here, so the result that the sweep recorded "
                "stands in for it, and flags were tried on one side only."
            )
        self.names = (finding.devices[0], other)

    def cures(self) -> Iterator[Cure]:
        if {self.inquiry.swept[name].architecture.lower() for name in self.names} == {
            "avx2",
            "avx512",
        }:
            yield Cure({"cpu_isa": "avx2"}, Cause.INSTRUCTION_SET, None)
        yield from super().cures()

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        ours, theirs = (self.inquiry.swept[name] for name in self.names)
        if self.bit_for_bit:
            return Cause.HARDWARE
        if (ours.model, ours.architecture) == (theirs.model, theirs.architecture):
            if ours.torch != theirs.torch:
                return Cause.TORCH_VERSION
            if ours.peer_group != theirs.peer_group:
                return self.cause_from(fixes) or Cause.ENVIRONMENT
        if any("cpu_isa" in fix.flags for fix in fixes):
            return Cause.INSTRUCTION_SET
        return self.cause_from(fixes) or Cause.HARDWARE


class DriftReplay(_Elsewhere):
    def __init__(self, inquiry: Inquiry, finding: Finding) -> None:
        super().__init__(inquiry, finding)
        store, device = inquiry.store, finding.devices[0]
        try:
            baseline = store.sweeps.get_sweep(inquiry.sweep.request.baseline)
        except NotFoundError:
            raise NotFoundError(
                f"the baseline of sweep {inquiry.sweep.id} has been deleted, "
                "so there is nothing to hold the result against"
            ) from None
        devices = {each.id: each for each in store.sweeps.list_devices(baseline.id)}
        earlier = SweepMatching(
            ComparedSweep(sweep=baseline, devices=devices),
            ComparedSweep(sweep=inquiry.sweep, devices=inquiry.swept),
        )
        self.names = (device, "baseline")
        self.recorded = self.record(
            baseline.id, earlier.devices[device], earlier.configs[finding.config]
        )
        diff = store.baselines.get_diff(inquiry.sweep.id)
        changes = diff.environment if diff else ()
        self._changes = [each for each in changes if not each.devices or device in each.devices]
        self.notes.append(
            f"The baseline, sweep {baseline.id}, cannot be run again. "
            "A fix is a flag that brings its recorded result back."
        )
        if said := [
            f"{c.name} from {c.before or 'none'} to {c.after or 'none'}" for c in self._changes
        ]:
            self.notes.append(f"Changed since the baseline: {listed(said, 6)}.")

    def closer(self) -> tuple[str, str]:
        if any(change.name == source_of(self.finding.suite) for change in self._changes):
            # The float64 reference runs today's source, so it would agree with any edit, even a
            # wrong one.
            self.notes.append("The source has changed, so float64 cannot tell which side is right.")
            return "", ""
        return super().closer()

    def cause(self, fixes: Sequence[Fix], trace_result: first_op.TraceResult) -> Cause | None:
        if any(change.name == "torch" for change in self._changes):
            return Cause.TORCH_VERSION
        return self.cause_from(fixes) or (Cause.ENVIRONMENT if self._changes else None)
