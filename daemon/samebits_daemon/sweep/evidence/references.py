"""Supplies the evidence that the judge asks for: references, floors, further runs and history."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from samebits.records import Check, Device, Status
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.judge.assessment import Assessment, Conclusion, assess
from samebits_daemon.judge.evidence import (
    CheckEvidence,
    Control,
    Flips,
    Floors,
    FloorsByElement,
    History,
    Need,
    NewReference,
    Rerun,
    SecondReference,
)
from samebits_daemon.messages import (
    ElementsMoved,
    MakeReference,
    Moved,
    Perturb,
    PerturbElements,
    Referenced,
)
from samebits_daemon.model.checks import PAIRED, takes_reference
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.flags.values import turned_off
from samebits_daemon.model.names import listed, stable_id
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.known_references import KnownReferences
from samebits_daemon.sweep.evidence.reruns import Reruns
from samebits_daemon.sweep.observation.observe import ObservationPlan, Planned, observe

# Raise this whenever the way of computing references, floors or flips changes.
_METHOD = 10


class References:
    def __init__(
        self,
        store: Store,
        known: KnownReferences,
        dispatcher: TaskDispatcher,
        cpus: Sequence[Device],
    ) -> None:
        self._store, self._known, self._dispatcher, self._cpu = store, known, dispatcher, cpus[0]
        self._cpus, self._reruns = cpus, Reruns(dispatcher)
        # Under another torch, or on another kind of CPU, float64 may give another answer.
        self._origin = stable_id(_METHOD, self._cpu.id, self._cpu.peer_group)
        self._asked: set[tuple[str, Check, Need]] = set()
        self._failures: dict[str, dict[str, None]] = defaultdict(dict)  # workloads, by reason

    def for_observed(
        self, planned: Planned, ran: Container[tuple[str, Check]]
    ) -> dict[tuple[str, Check], Reference]:
        """Return references for the checks that take one and are in `ran` (ok on some device)."""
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
        # Variants are compared with each other, so they need only the floors. A transform has its
        # own formulas, which cancel in other elements than those of the plain call, so it is not
        # judged element by element.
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
        for task, result in self._dispatcher.prepare(cpu, tasks, "judging", fresh=fresh):
            made = Reference(case=task.case.id, check=task.check, device=cpu.id, elementwise=True)
            if isinstance(result.answer, Referenced):
                yield replace(made, digest=result.answer.digest, dtype=result.answer.dtype)
            elif result.status in (Status.ERROR, Status.UNSUPPORTED):
                yield replace(made, reason=result.reason)
            else:
                self._failures[result.reason][task.case.workload] = None

    def settle(
        self,
        evidences: Iterable[CheckEvidence],
        rule: Callable[[CheckEvidence], Conclusion],
        repeats: int,
        each_round: Callable[[Iterable[CheckEvidence]], Iterable[CheckEvidence]] = iter,
    ) -> Iterator[tuple[CheckEvidence, Conclusion]]:
        """Apply the rule, supply what it needs, and repeat until it needs nothing more.

        Each check is yielded as soon as it is settled, which is mostly in the first round. No need
        is supplied twice.
        """
        while True:
            waiting = []
            for evidence in each_round(evidences):
                assessment = assess(evidence, rule)
                if needs := {need for need in assessment.needs if self._can_try(evidence, need)}:
                    waiting.append((evidence, Assessment(None, needs, assessment.rerun_for)))
                else:
                    yield evidence, assessment.conclusion
            if not waiting:
                return
            self._supply(waiting, repeats)
            evidences = [evidence for evidence, _ in waiting]

    def _can_try(self, evidence: CheckEvidence, need: Need) -> bool:
        possible = not isinstance(need, SecondReference) or self._second_cpu(need)
        return bool(possible) and (evidence.case.id, evidence.check, need) not in self._asked

    def _supply(
        self, waiting: Sequence[tuple[CheckEvidence, Assessment[Any]]], repeats: int
    ) -> None:
        by_need: dict[Need, dict[tuple[str, Check], CheckEvidence]] = defaultdict(dict)
        context = waiting[0][0].context
        for evidence, assessment in waiting:
            for need in assessment.needs:
                self._asked.add((evidence.case.id, evidence.check, need))
                if not isinstance(need, Rerun):
                    by_need[need][evidence.case.id, evidence.check] = evidence
        self._reruns.supply(waiting)
        for need, by_key in by_need.items():
            planned = [(evidence.case, evidence.check) for evidence in by_key.values()]
            if isinstance(need, Floors | Flips | FloorsByElement):
                self._perturb(by_key, need)
            elif isinstance(need, Control):
                config = Config(need.config, turned_off(context.configs[need.config], need.flag))
                device = context.devices[need.device]
                for _, ended in observe(
                    self._dispatcher, device, config, ObservationPlan(planned, repeats, 1)
                ):
                    for observed in ended:
                        by_key[observed.case, observed.check].controls[need] = observed
            elif isinstance(need, History):
                earlier = self._store.suspects.get_earlier_results(
                    [c for c, _ in planned], races=need.races
                )
                for evidence in by_key.values():
                    evidence.history[need] = earlier.get(evidence.case.id, ())
            elif isinstance(need, NewReference):
                self._replace(by_key, context.devices[need.device])
            elif isinstance(need, SecondReference) and (cpu := self._second_cpu(need)):
                for made in self._make(cpu, planned, fresh=bool(need.process)):
                    by_key[made.case, made.check].second_references[need] = made

    def _replace(self, evidences: dict[tuple[str, Check], CheckEvidence], cpu: Device) -> None:
        """Make the references again on this CPU, and store them in place of the suspect's."""
        for made in self._make(cpu, [(each.case, each.check) for each in evidences.values()]):
            evidence = evidences[made.case, made.check]
            if evidence.reference and made.digest:
                evidence.reference = replace(evidence.reference, device=cpu.id, digest=made.digest)
        replaced = [evidence.reference for evidence in evidences.values() if evidence.reference]
        self._known.put(self._origin, replaced)

    def _second_cpu(self, need: SecondReference) -> Device | None:
        if need.process:
            return self._cpu
        for cpu in self._cpus:
            if cpu.torch == need.torch if need.torch else cpu.node != self._cpu.node:
                return cpu
        return None

    def _perturb(
        self,
        evidences: dict[tuple[str, Check], CheckEvidence],
        need: Floors | Flips | FloorsByElement,
    ) -> None:
        tasks = [_perturb_task(each, need) for each in evidences.values()]
        for task, result in self._dispatcher.prepare(self._cpu, tasks, "judging"):
            evidence, answer = evidences[task.case.id, task.check], result.answer
            if evidence.reference and isinstance(answer, ElementsMoved):
                evidence.reference = replace(evidence.reference, element_floors=answer.floors)
            elif evidence.reference and isinstance(answer, Moved) and isinstance(need, Flips):
                flips = evidence.reference.flips | {need.lowered_to: answer.by_output}
                evidence.reference = replace(evidence.reference, flips=flips)
            elif evidence.reference and isinstance(answer, Moved):
                evidence.reference = replace(evidence.reference, floors=answer.by_output)
            else:
                self._failures[result.reason][task.case.workload] = None
        perturbed = [evidence.reference for evidence in evidences.values() if evidence.reference]
        self._known.put(self._origin, perturbed)

    def lacking(
        self, planned: Planned, made: Mapping[tuple[str, Check], Reference]
    ) -> dict[str, str]:
        """Return a problem for each user's workload that has no reference, by workload name."""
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


def _perturb_task(
    evidence: CheckEvidence, need: Floors | Flips | FloorsByElement
) -> Perturb | PerturbElements:
    dtype = evidence.reference.dtype if evidence.reference and evidence.reference.digest else ""
    if isinstance(need, FloorsByElement):
        return PerturbElements(evidence.case, evidence.check, dtype, need.thorough)
    if isinstance(need, Flips):
        return Perturb(evidence.case, evidence.check, dtype, flips=True, lowered_to=need.lowered_to)
    return Perturb(evidence.case, evidence.check, dtype, flips=False)
