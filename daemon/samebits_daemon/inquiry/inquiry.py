"""A finished sweep, opened again on the fleet as it is now."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from samebits.errors import InvalidRequestError, UnavailableError
from samebits.records import Check, Device, Finding, Inventory
from samebits_daemon.dispatch.fleet import Fleet
from samebits_daemon.dispatch.task_dispatcher import TaskDispatcher
from samebits_daemon.judge.assessment import Conclusion
from samebits_daemon.judge.evidence import CheckEvidence, JudgeContext
from samebits_daemon.judge.verdict import Verdict, judge
from samebits_daemon.messages.explain import LONE_OP
from samebits_daemon.model.busy_cards import in_use
from samebits_daemon.model.cases import Case
from samebits_daemon.model.checks import takes_reference
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Reference
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import listed
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.store import Store
from samebits_daemon.sweep.evidence.distances import Distances
from samebits_daemon.sweep.evidence.known_references import KnownReferences
from samebits_daemon.sweep.evidence.references import References
from samebits_daemon.sweep.observation.observe import ObservationPlan, Planned, observe


class StoppedError(UnavailableError):
    """The inquiry was cancelled, or its budget ran out."""

    def __init__(self) -> None:
        super().__init__("cancelled")


class Inquiry:
    """Runs a finished sweep's cases again, and records nothing.

    `say` takes lines of progress. `share` takes the result so far, to show after an interruption.
    """

    def __init__(
        self,
        store: Store,
        fleet: Fleet,
        sweep_id: str,
        *,
        stop: threading.Event | None = None,
        say: Callable[[str], object] = lambda _: None,
        share: Callable[[Any], object] = lambda _: None,
    ) -> None:
        self.store, self.say, self.share = store, say, share
        self._deadline = math.inf
        self._fleet, self._stop = fleet, stop or threading.Event()
        self.sweep = store.sweeps.get_sweep(sweep_id)
        if not self.sweep.state.finished:
            raise InvalidRequestError(f"sweep {self.sweep.id} is still {self.sweep.state}")
        self.plan = store.sweeps.get_plan(self.sweep.id)
        self.configs = {each.name: Config(each.name, each.flags) for each in self.sweep.configs}
        self.swept = {device.id: device for device in store.sweeps.list_devices(self.sweep.id)}
        with_lone_op = replace(self.plan, suites=(*self.plan.suites, LONE_OP))
        self.dispatcher = TaskDispatcher(fleet, store.tensors, with_lone_op, self)
        self.distances = Distances(store)
        self._known = KnownReferences(store, self.plan.suites)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dispatcher.close()

    def begin(self, phase: str, steps: int = 0) -> None:
        """Does nothing: an inquiry does not show the dispatcher's count of steps."""

    def advance(self, steps: int) -> None:
        """Does nothing, like `begin`."""

    def stopped(self) -> bool:
        return self._stop.is_set() or self.is_out_of_time()

    @contextmanager
    def within(self, budget_seconds: float | None) -> Iterator[None]:
        """Stops the runs once the budget is spent."""
        if budget_seconds is not None and not 0 < budget_seconds < math.inf:
            raise InvalidRequestError(f"the budget must be above 0, not {budget_seconds:g} seconds")
        self._deadline = time.monotonic() + (budget_seconds or math.inf)
        try:
            yield
        finally:
            self._deadline = math.inf

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def is_out_of_time(self) -> bool:
        return self.seconds_left <= 0

    def raise_if_stopped(self) -> None:
        """Call this before drawing a conclusion from runs. Runs that were stopped look `lost`."""
        if self.stopped():
            raise StoppedError

    @cached_property
    def _inventory(self) -> Inventory:
        self.say("probing the devices")
        return self._fleet.discover()

    def device(self, device_id: str) -> Device:
        """The device as it is now, unlike `swept`. Raises UnavailableError if gone or busy."""
        present = {device.id: device for device in self._inventory.devices}
        if device_id not in present:
            raise UnavailableError(
                f"{device_id} is not among the devices here ({listed(list(present))}): "
                "give the --ray, --server or --python that the sweep ran with"
            )
        if present[device_id].used_by and not self.sweep.request.share_gpus:
            raise UnavailableError(f"{in_use(present[device_id])}: try again when it is free")
        return present[device_id]

    @cached_property
    def cpus(self) -> list[Device]:
        """The CPUs that are available. The first one computes the references."""
        cpus = [device for device in self._inventory.devices if device.vendor == "cpu"]
        if not cpus:
            raise UnavailableError("no CPU can make the float64 references")
        return sorted(
            cpus, key=lambda c: (bool(c.interpreter), c.id != self.sweep.reference_device)
        )

    @cached_property
    def cases(self) -> list[Case]:
        return [
            c.asked_for(self.sweep.request.checks)
            for c in self.store.cases.get_cases(self.sweep.id)
        ]

    def references(self) -> References:
        return References(self.store, self._known, self.dispatcher, self.cpus)

    def case_of(self, finding: Finding) -> Case:
        wanted = (finding.suite, finding.workload, finding.sample, finding.dtype)
        return next(c for c in self.cases if (c.suite, c.workload, c.sample, c.dtype) == wanted)

    def context(
        self,
        devices: Sequence[Device] = (),
        configs: Sequence[Config] = (),
        read_back: Mapping[tuple[str, str], Flags] | None = None,
        processes: int = 1,
    ) -> JudgeContext:
        """A context for judging by the sweep's own limits."""
        request = self.sweep.request
        return JudgeContext(
            devices={device.id: device for device in devices},
            configs={config.name: config.flags for config in configs},
            read_back=read_back or {},
            reference_torch=self.cpus[0].torch,
            limits=RoundingLimits.asked_by(request),
            distance=self.distances.between,
            local=self.distances.local,
            processes=processes,
            timeout_seconds=request.timeout_seconds,
        )

    def evidence(self, case: Case, check: Check, reference: Reference | None) -> CheckEvidence:
        """Empty evidence, for scoring results of this case that belong to no observation."""
        return CheckEvidence(
            context=self.context(), case=case, check=check, observations=(), reference=reference
        )

    def settle(
        self,
        references: References,
        evidences: Iterable[CheckEvidence],
        rule: Callable[[CheckEvidence], Conclusion],
    ) -> list[Conclusion]:
        """Applies the rule to each piece of evidence, in order, and measures what it needs."""
        evidences = list(evidences)
        settled = references.settle(evidences, rule, self.sweep.request.repeats)
        conclusions = {id(evidence): conclusion for evidence, conclusion in settled}
        self.raise_if_stopped()
        return [conclusions[id(evidence)] for evidence in evidences]

    def rerun(
        self,
        planned: Planned,
        devices: Sequence[Device],
        configs: Sequence[Config],
        *,
        repeats: int,
        processes: int = 1,
    ) -> list[tuple[CheckEvidence, Verdict]]:
        """Runs and judges cases as a sweep would.

        The others are compared with the first device and config.

        Each device, config and process costs a fresh runner, however many cases are planned.
        """
        observed: dict[tuple[str, str], list[Observed]] = {
            (c.id, check): [] for c, check in planned
        }
        read_back: dict[tuple[str, str], Flags] = {}
        observation_plan = ObservationPlan(planned, repeats, processes)
        for device in devices:
            for config in configs:
                flags: list[Flags] = []
                runs = observe(self.dispatcher, device, config, observation_plan, flags.append)
                for each in (one for _, ended in runs for one in ended):
                    observed[each.case, each.check].append(each)
                read_back[device.id, config.name] = flags[0] if flags else {}
        self.raise_if_stopped()

        references = self.references()
        made = references.for_all(
            [(case, check) for case, check in planned if takes_reference(case, check)]
        )
        context = self.context(devices, configs, read_back, processes)
        evidences = [
            CheckEvidence(
                context=context,
                case=case,
                check=check,
                observations=observed[case.id, check],
                reference=made.get((case.id, check)),
            )
            for case, check in planned
        ]
        return list(zip(evidences, self.settle(references, evidences, judge), strict=True))
