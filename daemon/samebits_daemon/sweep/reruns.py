"""Makes the reruns that the judge asks for: rationed, and many cases to each fresh process."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from samebits.records import Status
from samebits_daemon.dispatch.at_once import at_once
from samebits_daemon.judge.assessment import Assessment
from samebits_daemon.judge.docket import Docket, Rerun
from samebits_daemon.messages import Observe, Ran
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.names import listed
from samebits_daemon.sweep.courier import Courier

# The checks that are rerun for the sake of one device in a sweep: once, and more than once. Its
# steady and its unsteady observations have a ration each, so that races cannot crowd out a fault.
_FIRST_TURN, _LATER_TURNS = 256, 32

_Process = list[tuple[Docket, Rerun]]


class Reruns:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self._admitted: dict[tuple[str, bool, bool], set[tuple[str, str]]] = defaultdict(set)
        self._failures: dict[tuple[str, str], dict[str, None]] = {}  # workloads, by device and why

    def supply(self, waiting: Iterable[tuple[Docket, Assessment[Any]]]) -> None:
        """Devices work side by side. A docket that is over the ration gets nothing."""
        processes: dict[str, dict[object, _Process]] = defaultdict(lambda: defaultdict(list))
        for docket, assessment in waiting:
            wants = [want for want in assessment.needs if isinstance(want, Rerun)]
            earlier: Counter[object] = Counter()
            for want in (
                wants if wants and self._admits(docket, wants, assessment.questioned) else ()
            ):
                lane = (want.device, want.flags)
                processes[want.device][want.flags, earlier[lane]].append((docket, want))
                earlier[lane] += 1
        if processes:
            at_once(lambda own: list(map(self._run, own.values())), processes.values())

    def _admits(
        self, docket: Docket, wants: Sequence[Rerun], questioned: set[tuple[str, bool]]
    ) -> bool:
        later, key = all(want.turn > 0 for want in wants), (docket.case.id, docket.check)
        for device, steady in sorted(questioned):
            admitted = self._admitted[device, steady, later]
            if key in admitted or len(admitted) < (_LATER_TURNS if later else _FIRST_TURN):
                admitted.add(key)
                return True
        return False

    def _run(self, process: _Process) -> None:
        docket, want = process[0]
        device, flags = docket.setting.devices[want.device], dict(want.flags)
        tasks = [Observe(each.case, each.check, one.repeats, first=False) for each, one in process]
        results = [r for batch in self._courier.batches(device, flags, tasks) for _, r in batch]
        for (docket, want), result in zip(process, results, strict=True):
            # A refusal is an answer: the case holds an op that torch knows to race.
            if result.status not in (Status.OK, Status.REFUSED):
                self._failures.setdefault((device.id, result.reason), {})[docket.case.workload] = (
                    None
                )
            docket.reruns[want] = Observed(
                case=docket.case.id,
                check=docket.check,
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
