"""Makes the reruns that the judge asks for, within a quota, with many cases in each process."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from samebits.records import Status
from samebits_daemon.dispatch.concurrency import parallel_map
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.judge.assessment import Assessment
from samebits_daemon.judge.evidence import CheckEvidence, Rerun
from samebits_daemon.messages import Observe, Ran
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.names import listed

# How many checks a sweep reruns for one device: in the first round, and in later rounds. Steady and
# unsteady observations have separate quotas, so that many races cannot hide a fault.
_FIRST_ROUND_QUOTA, _LATER_ROUNDS_QUOTA = 256, 32

_Process = list[tuple[CheckEvidence, Rerun]]


class Reruns:
    def __init__(self, dispatcher: TaskDispatcher) -> None:
        self._dispatcher = dispatcher
        self._admitted: dict[tuple[str, bool, bool], set[tuple[str, str]]] = defaultdict(set)
        self._failures: dict[tuple[str, str], dict[str, None]] = {}  # workloads, by device and why

    def supply(self, waiting: Iterable[tuple[CheckEvidence, Assessment[Any]]]) -> None:
        """Make the reruns, on all devices in parallel. Checks over the quota get none."""
        processes: dict[str, dict[object, _Process]] = defaultdict(lambda: defaultdict(list))
        for evidence, assessment in waiting:
            needs = [need for need in assessment.needs if isinstance(need, Rerun)]
            earlier: Counter[object] = Counter()
            for need in (
                needs if needs and self._admits(evidence, needs, assessment.rerun_for) else ()
            ):
                lane = (need.device, need.flags)
                processes[need.device][need.flags, earlier[lane]].append((evidence, need))
                earlier[lane] += 1
        if processes:
            parallel_map(lambda own: list(map(self._run, own.values())), processes.values())

    def _admits(
        self, evidence: CheckEvidence, needs: Sequence[Rerun], rerun_for: set[tuple[str, bool]]
    ) -> bool:
        later, key = (
            all(need.round_number > 0 for need in needs),
            (evidence.case.id, evidence.check),
        )
        for device, steady in sorted(rerun_for):
            admitted = self._admitted[device, steady, later]
            if key in admitted or len(admitted) < (
                _LATER_ROUNDS_QUOTA if later else _FIRST_ROUND_QUOTA
            ):
                admitted.add(key)
                return True
        return False

    def _run(self, process: _Process) -> None:
        evidence, need = process[0]
        device, flags = evidence.context.devices[need.device], dict(need.flags)
        tasks = [Observe(each.case, each.check, one.repeats, first=False) for each, one in process]
        results = [r for batch in self._dispatcher.batches(device, flags, tasks) for _, r in batch]
        for (evidence, need), result in zip(process, results, strict=True):
            # A refusal is a useful answer: the case has an op that torch knows to race.
            if result.status not in (Status.OK, Status.REFUSED):
                self._failures.setdefault((device.id, result.reason), {})[
                    evidence.case.workload
                ] = None
            evidence.reruns[need] = Observed(
                case=evidence.case.id,
                check=evidence.check,
                config="",  # configs with the same flags share their reruns
                device=device.id,
                status=result.status,
                reason=result.reason,
                seconds=result.seconds,
                runs=result.answer.runs if isinstance(result.answer, Ran) else Runs(),
            )

    def problems(self) -> Iterator[str]:
        for (device, why), workloads in self._failures.items():
            names = listed(list(workloads))
            yield f"A suspect may have gone unnamed, since {device} could not rerun {names}: {why}."
