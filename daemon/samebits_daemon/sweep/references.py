"""Supplies the evidence that the judge asks for: references, floors, further runs and history."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from samebits.records import Check, Device, Status
from samebits_daemon.judge.assessment import Assessment, Conclusion, assess
from samebits_daemon.judge.docket import (
    PAIRED,
    Control,
    Docket,
    Flips,
    Floors,
    FloorsByElement,
    History,
    NewReference,
    Rerun,
    SecondReference,
    Wanted,
    takes_reference,
)
from samebits_daemon.messages import (
    ElementsMoved,
    MakeReference,
    Moved,
    Nudge,
    NudgeElements,
    Referenced,
)
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.flags import turned_off
from samebits_daemon.model.names import listed, stable_id
from samebits_daemon.store import Store
from samebits_daemon.sweep.courier import Courier
from samebits_daemon.sweep.known_references import KnownReferences
from samebits_daemon.sweep.observing import Agenda, Planned, observe
from samebits_daemon.sweep.reruns import Reruns

# Raise this when references, floors or flips come to be computed otherwise.
_METHOD = 5


class References:
    def __init__(
        self, store: Store, known: KnownReferences, courier: Courier, cpus: Sequence[Device]
    ) -> None:
        self._store, self._known, self._courier, self._cpu = store, known, courier, cpus[0]
        self._cpus, self._reruns = cpus, Reruns(courier)
        # Under another torch, or on another kind of CPU, float64 may give another answer.
        self._origin = stable_id(_METHOD, self._cpu.id, self._cpu.peer_group)
        self._asked: set[tuple[str, Check, Wanted]] = set()
        self._failures: dict[str, dict[str, None]] = defaultdict(dict)  # workloads, by reason

    def for_observed(
        self, planned: Planned, ran: Container[tuple[str, Check]]
    ) -> dict[tuple[str, Check], Reference]:
        """For those that can be held against one. `ran` has those that were ok somewhere."""
        return self.for_all(
            [
                (case, check)
                for case, check in planned
                if takes_reference(case, check) and (case.id, check) in ran
            ]
        )

    def for_all(self, planned: Planned) -> dict[tuple[str, Check], Reference]:
        stored = self._known.get(self._origin, [case for case, _ in planned])
        known = {
            key: self._without_pruned_floors(each)
            for key, each in stored.items()
            if key[1] in PAIRED or each.digest in self._store.tensors
        }
        missing = [(case, check) for case, check in planned if (case.id, check) not in known]
        made = list(self._make(self._cpu, [each for each in missing if each[1] not in PAIRED]))
        self._known.put(self._origin, [each for each in made if each.digest])
        # Forms are held against each other, and need only the floors. A transform has formulas
        # of its own, which cancel in other elements than the plain form's do.
        made += [
            Reference(
                case=case.id, check=check, device=self._cpu.id, elementwise=check is Check.VARIANTS
            )
            for case, check in missing
            if check in PAIRED
        ]
        return known | {(each.case, each.check): each for each in made}

    def _without_pruned_floors(self, reference: Reference) -> Reference:
        floors = reference.element_floors
        pruned = floors and floors.digest not in self._store.tensors
        return replace(reference, element_floors=None) if pruned else reference

    def _make(self, cpu: Device, planned: Planned, *, fresh: bool = False) -> Iterator[Reference]:
        tasks = [MakeReference(case, check) for case, check in planned]
        for task, result in self._courier.prepare(cpu, tasks, "judging", fresh=fresh):
            made = Reference(case=task.case.id, check=task.check, device=cpu.id, elementwise=True)
            if isinstance(result.answer, Referenced):
                yield replace(made, digest=result.answer.digest, dtype=result.answer.dtype)
            elif result.status in (Status.ERROR, Status.UNSUPPORTED):
                yield replace(made, reason=result.reason)
            else:
                self._failures[result.reason][task.case.workload] = None

    def settle(
        self,
        dockets: Iterable[Docket],
        rule: Callable[[Docket], Conclusion],
        repeats: int,
        each_round: Callable[[Iterable[Docket]], Iterable[Docket]] = iter,
    ) -> Iterator[tuple[Docket, Conclusion]]:
        """Applies the rule, supplies what it needs, and applies it again until it needs no more.

        Dockets come out as they are settled. Most are in the first round, and none is given the
        same thing twice.
        """
        while True:
            waiting = []
            for docket in each_round(dockets):
                assessment = assess(docket, rule)
                if needs := {need for need in assessment.needs if self._can_try(docket, need)}:
                    waiting.append((docket, replace(assessment, needs=needs)))
                else:
                    yield docket, assessment.conclusion
            if not waiting:
                return
            self._supply(waiting, repeats)
            dockets = [docket for docket, _ in waiting]

    def _can_try(self, docket: Docket, want: Wanted) -> bool:
        possible = not isinstance(want, SecondReference) or self._second_cpu(want)
        return bool(possible) and (docket.case.id, docket.check, want) not in self._asked

    def _supply(self, waiting: Sequence[tuple[Docket, Assessment[Any]]], repeats: int) -> None:
        wanting: dict[Wanted, dict[tuple[str, Check], Docket]] = defaultdict(dict)
        setting = waiting[0][0].setting
        for docket, assessment in waiting:
            for want in assessment.needs:
                self._asked.add((docket.case.id, docket.check, want))
                if not isinstance(want, Rerun):
                    wanting[want][docket.case.id, docket.check] = docket
        self._reruns.supply(waiting)
        for want, by_key in wanting.items():
            planned = [(docket.case, docket.check) for docket in by_key.values()]
            if isinstance(want, Floors | Flips | FloorsByElement):
                self._nudge(by_key, want)
            elif isinstance(want, Control):
                config = Config(want.config, turned_off(setting.configs[want.config], want.flag))
                device = setting.devices[want.device]
                for _, ended in observe(self._courier, device, config, Agenda(planned, repeats, 1)):
                    for observed in ended:
                        by_key[observed.case, observed.check].controls[want] = observed
            elif isinstance(want, History):
                earlier = self._store.get_precedents([c for c, _ in planned], races=want.races)
                for docket in by_key.values():
                    docket.history[want] = earlier.get(docket.case.id, ())
            elif isinstance(want, NewReference):
                self._replace(by_key, setting.devices[want.device])
            elif isinstance(want, SecondReference) and (cpu := self._second_cpu(want)):
                for made in self._make(cpu, planned, fresh=bool(want.process)):
                    by_key[made.case, made.check].second_references[want] = made

    def _replace(self, dockets: dict[tuple[str, Check], Docket], cpu: Device) -> None:
        """In the store too, or the suspect's reference would outlive its fault."""
        for made in self._make(cpu, [(each.case, each.check) for each in dockets.values()]):
            docket = dockets[made.case, made.check]
            if docket.reference and made.digest:
                docket.reference = replace(docket.reference, device=cpu.id, digest=made.digest)
        replaced = [docket.reference for docket in dockets.values() if docket.reference]
        self._known.put(self._origin, replaced)

    def _second_cpu(self, want: SecondReference) -> Device | None:
        if want.process:
            return self._cpu
        for cpu in self._cpus:
            if cpu.torch == want.torch if want.torch else cpu.node != self._cpu.node:
                return cpu
        return None

    def _nudge(
        self, dockets: dict[tuple[str, Check], Docket], want: Floors | Flips | FloorsByElement
    ) -> None:
        tasks = [_nudging(each, want) for each in dockets.values()]
        for task, result in self._courier.prepare(self._cpu, tasks, "judging"):
            docket, answer = dockets[task.case.id, task.check], result.answer
            if docket.reference and isinstance(answer, ElementsMoved):
                docket.reference = replace(docket.reference, element_floors=answer.floors)
            elif docket.reference and isinstance(answer, Moved) and isinstance(want, Flips):
                flips = docket.reference.flips | {want.lowered_to: answer.by_output}
                docket.reference = replace(docket.reference, flips=flips)
            elif docket.reference and isinstance(answer, Moved):
                docket.reference = replace(docket.reference, floors=answer.by_output)
            else:
                self._failures[result.reason][task.case.workload] = None
        nudged = [docket.reference for docket in dockets.values() if docket.reference]
        self._known.put(self._origin, nudged)

    def lacking(
        self, planned: Planned, made: Mapping[tuple[str, Check], Reference]
    ) -> dict[str, str]:
        """A problem for each user's workload that could have no reference, by its name."""
        return {
            case.workload: f"The accuracy of {case.workload} was not judged, since it has no "
            f"reference: {reference.reason}. Give it reference=FUNCTION, which computes the right "
            'result in float64, or skip=["accuracy"].'
            for case, check in planned
            if (reference := made.get((case.id, check))) and reference.reason
            if not (case.skips_accuracy or case.suite in self._known.built_in)
        }

    def problems(self) -> Iterator[str]:
        yield from self._reruns.problems()
        for reason, workloads in self._failures.items():
            yield f"The accuracy of {listed(list(workloads))} was not fully judged: {reason}."


def _nudging(docket: Docket, want: Floors | Flips | FloorsByElement) -> Nudge | NudgeElements:
    dtype = docket.reference.dtype if docket.reference and docket.reference.digest else ""
    if isinstance(want, FloorsByElement):
        return NudgeElements(docket.case, docket.check, dtype, want.thorough)
    if isinstance(want, Flips):
        return Nudge(docket.case, docket.check, dtype, flips=True, lowered_to=want.lowered_to)
    return Nudge(docket.case, docket.check, dtype, flips=False)
