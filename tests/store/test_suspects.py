"""Suspects from sweep to sweep: the real engine, judge and store, over scripted nodes."""

import json
import threading
from collections import Counter
from datetime import timedelta

import pytest

from samebits import Device, Inventory, Status, SweepRequest
from samebits_daemon import messages as m
from samebits_daemon.cli.group import invoke
from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Case, Traits, WorkloadInfo
from samebits_daemon.model.evidence import Runs
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import now, submit
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.tensors.results import pack_result
from tests.judge.evidence_builder import off_by
from tests.judge.scripted_peers import BIT
from tests.tensors.arrays import result


class Scripted:
    """A fleet and its nodes. `faults` gives a node's errors, run after run, in some workloads."""

    def __init__(self, store, faults=None, nodes="abc", workloads=2):
        self.store, self.faults, self.nodes = store, faults or {}, nodes
        self.workloads = tuple(WorkloadInfo(name=f"w{n}") for n in range(workloads))
        self.observed = Counter()  # tasks, by node
        self.batches = []
        self.stop = threading.Event()
        self.lock = threading.Lock()

    def sweep(self, on_change=None, **request):
        request = SweepRequest(**{"configs": ("default",)} | request)
        queued = submit(self.store, make_plan(request, self.store))
        done = run_sweep(self.store, self, queued.id, stop=self.stop, on_change=on_change)
        assert not done.error
        return self.store.get_report(done.id)

    def discover(self):
        alike = {"vendor": "cpu", "model": "m", "torch": "2", "peer_group": "p"}
        return Inventory(devices=tuple(Device(id=f"cpu:{n}", node=n, **alike) for n in self.nodes))

    def node(self, device):
        return self

    def cpu_runners(self, _threads):
        return 1

    def missing(self, digests):
        return []

    def start(self, job, *_):
        answers = (self.answer(job.device.node, task) for task in job.tasks)
        with self.lock:
            results = tuple(m.Result(Status.OK, answer=answer) for answer in answers)
            self.batches.append(m.Batch(results, {}, done=True))
            return str(len(self.batches) - 1)

    def poll(self, job):
        return self.batches[int(job)]

    def finish(self, job):
        pass

    def results(self, node, case, dtype="float32"):
        errors = self.faults.get((node, case.workload)) or self.faults.get(node) or [0]
        return tuple(self.store.tensors.put(*pack_result(result(off_by(e), dtype))) for e in errors)

    def answer(self, node, task):
        match task:
            case m.Load():
                return m.Loaded(self.workloads)
            case m.Freeze(suite, workload):
                traits = Traits(method=TRIAL_RUN_METHOD)
                names = {"suite": suite, "workload": workload, "dtype": "float32"}
                return m.Frozen((Case(id=workload, traits=traits, **names),))
            case m.MakeReference(case):
                return m.Referenced(self.results(node, case, "float64")[0])
            case m.Observe(case, _, repeats):
                self.observed[node] += 1
                seen = self.results(node, case)
                return m.Ran(
                    Runs(count=repeats, digests=seen, kept=seen, differed_in_process=len(seen) > 1)
                )
        return m.Moved({})


def standing(store):
    return sorted((each.device, each.finding.workload) for each in store.suspects.list_suspects())


def test_a_suspect_stays_until_its_own_case_agrees(store):
    first = Scripted(store, {"c": [BIT]}).sweep()
    assert standing(store) == [("cpu:c", "w0"), ("cpu:c", "w1")]
    before = store.suspects.list_suspects()
    assert {each.finding.id for each in before} == {each.id for each in first.findings}

    again = Scripted(store, {"c": [BIT]}).sweep()
    assert [(each.since, each.sweep) for each in store.suspects.list_suspects()] == [
        (each.since, again.sweep.id) for each in before
    ]

    Scripted(store, nodes="ab").sweep()
    Scripted(store).sweep(configs=("deterministic",))
    cancelled = Scripted(store)
    report = cancelled.sweep(lambda sweep: sweep.phase == "running" and cancelled.stop.set())
    assert (report.sweep.state, len(standing(store))) == ("cancelled", 2)

    narrower = Scripted(store).sweep(match=("w0",))
    assert standing(store) == [("cpu:c", "w1")]
    assert narrower.sweep.notes == (
        "Still suspect from an earlier sweep: cpu:c. See `samebits suspects`.",
    )
    alone = Scripted(store).sweep(devices=("c",))
    assert (standing(store), alone.sweep.notes) == ([], ("No longer suspect: cpu:c.",))


@pytest.mark.parametrize("databases", ["sqlite"], indirect=True)
def test_a_rerun_that_fails_makes_no_suspect_and_the_sweep_does_not_pass(store):
    class Crashing(Scripted):
        def poll(self, job):
            batch = super().poll(job)
            answer = batch.results[0].answer
            if isinstance(answer, m.Ran) and answer.runs.count > 3:
                return m.Batch((m.Result(Status.CRASHED, "SIGBUS"),), {}, done=True)
            return batch

    report = Crashing(store, {"c": [BIT]}, workloads=1).sweep()
    assert ([each.kind for each in report.findings], report.exit_status()) == (
        ["device_mismatch"],
        3,
    )
    assert any(each.endswith("cpu:c could not rerun w0: SIGBUS.") for each in report.sweep.problems)


def test_an_earlier_sweep_settles_a_tie(store):
    tie = Scripted(store, {("a", "w0"): [BIT]}, nodes="ab")
    assert [each.kind for each in tie.sweep().findings] == ["device_mismatch"]
    assert [each.kind for each in tie.sweep().findings] == ["device_mismatch"]
    Scripted(store, nodes="ab").sweep()
    assert [(each.kind, *each.devices) for each in tie.sweep().findings] == [
        ("suspect_device", "cpu:a")
    ]


def test_an_earlier_race_excuses_but_an_earlier_suspect_does_not(store):
    Scripted(store, {("a", "w0"): [0, 1], ("b", "w0"): [0, 1], ("a", "w1"): [0, 1]}).sweep()
    assert standing(store) == [("cpu:a", "w1")]
    Scripted(store, {"c": [0, 1]}).sweep()
    assert standing(store) == [("cpu:c", "w1")]


def test_a_reference_that_a_suspect_made_condemns_nobody_now_or_later(store):
    found = Scripted(store, {("a", "w0"): [9000]}).sweep().findings
    assert sorted((each.kind, *each.devices) for each in found) == [
        ("inaccurate", "cpu:a"),
        ("suspect_device", "cpu:a"),
    ]
    assert Scripted(store).sweep().findings == ()


@pytest.mark.parametrize("databases", ["sqlite"], indirect=True)
def test_a_device_that_is_always_wrong_gets_a_ration_of_reruns_and_takes_no_others(store):
    fleet = Scripted(store, {"c": [BIT], ("d", "w599"): [2]}, nodes="abcd", workloads=600)
    found = fleet.sweep().findings
    assert Counter((each.kind, *each.devices, each.persistence) for each in found) == {
        ("suspect_device", "cpu:c", "persistent"): 257,
        ("suspect_device", "cpu:c", ""): 343,
        ("suspect_device", "cpu:d", "persistent"): 1,
    }
    assert fleet.observed["c"] - 2 * 600 < 400
    assert len(fleet.batches) < 30


@pytest.mark.parametrize("databases", ["sqlite"], indirect=True)
def test_the_command_lists_them_and_fails_until_they_are_waived(store, monkeypatch, capsys):
    def run(*options):
        status = invoke(["suspects", *options])
        return status, " ".join(capsys.readouterr().out.split())

    monkeypatch.setenv("SAMEBITS_HOME", str(store.home))
    assert run() == (0, "")
    Scripted(store, {"\x1b[b]c": [BIT]}, nodes=["a", "b", "\x1b[b]c"], workloads=5).sweep()
    status, text = run()
    assert (status, text.count("The fault is persistent")) == (1, 3)
    assert text.startswith("suspect cpu:\\x1b[b]c, since ")
    assert "2 more, in " in text
    assert run("--all")[1].count("The fault is persistent") == 5

    waiver = store.waivers.add_waiver(
        "to be replaced", now() + timedelta(days=1), kinds=["suspect_device"]
    )
    status, text = run("--json")
    assert status == 0
    assert [each["finding"]["waiver"] for each in json.loads(text)["suspects"]] == [waiver.id] * 5
