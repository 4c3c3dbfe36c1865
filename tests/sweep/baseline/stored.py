"""Sweeps made from plain numbers, in a real store, on simulated devices."""

import secrets
from collections import Counter
from dataclasses import replace

import numpy as np
from msgspec import structs

from samebits import Check, Kind, Severity, State, Status, SweepRequest
from samebits.records import ConfigSummary, Coverage
from samebits_daemon.model.cases import Suite, Traits
from samebits_daemon.model.evidence import Reference, Runs
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.plan import Plan
from samebits_daemon.sweep.baseline.new_findings import NewFindingMarker
from samebits_daemon.sweep.baseline.sweep_diff import SweepDiffer
from samebits_daemon.tensors.results import pack_result
from tests.judge.evidence_builder import off_by
from tests.store import examples
from tests.tensors.arrays import result

A, B, C = "a/cpu", "b/cpu", "c/cpu"


def device(id=A, **fields):
    """Peers, unless something about them differs."""
    return examples.device(id, peer_group=stable_id(fields), **fields)


def saw(*units, workload="w", device=A, config="default", check=Check.FORWARD, **fields):
    """One observation, whose runs were off by these error units. Other fields are `Observed`'s."""
    return workload, units, {"device": device, "config": config, "check": check, **fields}


def found(kind=Kind.INACCURATE, severity=Severity.ERROR, *devices, **fields):
    fields = {"workload": "w", "config": "default", "check": Check.FORWARD} | fields
    devices = devices or (A,)
    id = stable_id(kind, devices[0], *(fields.get(k) for k in ("workload", "config", "check")))
    return examples.finding(id, kind=kind, severity=severity, devices=devices, runs=6, **fields)


class Archive:
    def __init__(self, store):
        self.store = store

    def put(self, units, dtype="float32"):
        values = off_by(units) if np.isscalar(units) else units
        return self.store.tensors.put(*pack_result(result(values, dtype)))

    def sweep(
        self,
        *observations,
        findings=(),
        devices=None,
        flags=None,
        read_back=None,
        source="one",
        floor=0.0,
        case=None,
        state=State.COMPLETE,
        request=None,
        **fields,
    ):
        """Ends as the engine ends one, and returns its id. With `floor=None` none is stored."""
        store = self.store
        wheres = [where for _, _, where in observations]
        request = SweepRequest(suites=("mine",), **request or {})
        configs = {where["config"]: {} for where in wheres} | (flags or {})
        statuses = Counter(str(where.get("status", Status.OK)) for where in wheres)
        sweep = examples.sweep(
            secrets.token_hex(6),
            State.RUNNING,
            request=request,
            configs=tuple(ConfigSummary(name=n, flags=f) for n, f in configs.items()),
            coverage=Coverage(planned=len(wheres), **statuses),
            **fields,
        )
        suites = (Suite(name="mine", digest=source),)
        store.sweeps.create_sweep(sweep, Plan(request=request, suites=suites, configs=()))
        ids = dict.fromkeys(where["device"] for where in wheres)
        store.sweeps.set_devices(sweep.id, devices or [device(each) for each in ids])
        store.evidence.add_observations(sweep.id, [], read_back)
        references = self._record(sweep.id, observations, source, floor, case or {})
        store.findings.put_findings(sweep.id, findings)

        comparison = None
        if request.baseline:
            comparison = SweepDiffer(store, store.sweeps.get_sweep(request.baseline), sweep)
            comparison.use(references)
            store.findings.put_findings(sweep.id, comparison.diff.changed)
            sweep = replace(sweep, problems=tuple(comparison.problems()))
        marker = NewFindingMarker(store, sweep, comparison)
        marker.mark()
        store.sweeps.save_sweep(replace(sweep, state=state, finished_at=examples.NOON))
        if state is not State.CANCELLED:
            marker.remember()
        return sweep.id

    def _record(self, sweep_id, observations, source, floor, case_fields):
        cases, observed, references = {}, [], {}
        truth = self.put(0)
        for workload, units, where in observations:
            case = replace(examples.case(workload, traits=Traits()), **case_fields)
            case = cases[workload] = replace(case, id=stable_id(workload, source, case.inputs))
            digests = tuple(each if isinstance(each, str) else self.put(each) for each in units)
            runs = Runs(count=6, digests=digests, kept=digests)
            where = where | {"runs": structs.replace(runs, **where.get("runs", {}))}
            observed.append(examples.observed(case, **where))
            moved = {"output": floor}
            measured = {} if floor is None else {"floors": moved, "flips": {"": moved}}
            references[case.id, where["check"]] = Reference(
                case=case.id, check=where["check"], device=A, digest=truth, **measured
            )
        self.store.cases.set_cases(sweep_id, list(cases.values()))
        self.store.evidence.add_observations(sweep_id, observed)
        references = {} if case.random else references
        self.store.measures.put_references("a cpu", references.values())
        return references

    def new_ids(self, *observations, **options):
        """The ids of one more sweep's new findings."""
        findings = list(
            self.store.findings.list_findings(sweep_id := self.sweep(*observations, **options))
        )
        new = [each.id for each in findings if each.new]
        assert self.store.findings.count_new_findings(sweep_id).total() == len(new)
        return new
