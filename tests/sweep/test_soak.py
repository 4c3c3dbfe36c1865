"""Soaks: real runners on a rare fault, and the real engine over scripted nodes with a clock."""

import random
from collections import Counter
from functools import reduce

import pytest
from msgspec.structs import replace
from rich.console import Console

from samebits import Status
from samebits_daemon import messages as m
from samebits_daemon.model.evidence import Runs
from samebits_daemon.report.terminal.sweep import report_text
from samebits_daemon.store import Store
from samebits_daemon.sweep.execution import soak
from tests.judge.scripted_peers import BIT
from tests.store.test_suspects import Scripted
from tests.sweeping import sweep

RARE = """
import itertools, os, samebits, torch

calls = itertools.count()

@samebits.workload(inputs=lambda: (torch.randn(64),))
def doubled(x):
    result = x * 2
    if next(calls) == 50 and not os.path.exists(FLIPPED):
        open(FLIPPED, "w").close()
        result.view(torch.int32)[5] ^= 1
    return result
"""
START_SECONDS, RUN_SECONDS = 3.0, 0.001


def test_one_flipped_bit_that_the_usual_runs_miss_fails_the_sweep(tmp_path, monkeypatch):
    flipped, suite = tmp_path / "flipped", tmp_path / "rare.py"
    suite.write_text(RARE.replace("FLIPPED", repr(str(flipped))))
    add, seen = soak.Soaker._add, []

    def add_until_it_strays(soaker, device, check, result):
        add(soaker, device, check, result)
        seen.append(not check.observed.runs.steady)

    # Time stands still until the fault has shown, so a slow machine cannot miss it.
    monkeypatch.setattr(soak.Soaker, "_add", add_until_it_strays)
    monkeypatch.setattr(soak, "clock", lambda: 10.0 * any(seen))
    swept = sweep(tmp_path / "store", suite, soak_seconds=1, processes=1)

    (total,), (finding,) = swept.report.sweep.soak, swept.findings()
    assert total.clean == total.repeats - 1 >= 50
    assert (finding.kind, finding.severity, finding.config) == (
        "nondeterministic",
        "error",
        "deterministic",
    )
    assert f"{total.repeats + 3:,} runs gave 2 different results, and all but 1" in finding.message
    assert f"{total.clean:,} of {total.repeats:,} repeats clean" in text_of(swept.report)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def text_of(report):
    return report_text(report, Console(width=200))


class Soaked(Scripted):
    """One node moves the clock. `events` has what happens in a node's task of a soak, by number."""

    now = 0.0

    def __init__(self, store, events=(), **more):
        super().__init__(store, **more)
        self.events, self.tasks, self.jobs = dict(events), Counter(), {}

    def start(self, job, *_):
        if not isinstance(job.tasks[0], m.Observe):
            return super().start(job)
        with self.lock:
            self.now += START_SECONDS / len(self.nodes)
            self.jobs[name := f"job {len(self.jobs)}"] = job, list(job.tasks)
        return name

    def poll(self, name):
        if name not in self.jobs:
            return super().poll(name)
        job, left = self.jobs[name]
        with self.lock:
            return m.Batch((self.run(job.device.node, left.pop(0)),), {}, done=not left)

    def run(self, node, task):
        runs, seconds = self.answer(node, task).runs, task.repeats * RUN_SECONDS
        self.tasks[node] += 1
        # The clock is that of the slowest node, however the threads are scheduled.
        self.now += seconds * (self.tasks[node] == min(self.tasks[n] for n in self.nodes))
        event = self.events.get((node, self.tasks[node]))
        if event == "crash":
            return m.Result(Status.CRASHED, "SIGSEGV")
        if event == "cancel":
            self.stop.set()
        if event == "flip":
            self.faults = {node: [0, BIT]}
            both, self.faults = self.results(node, task.case), {}
            counts = (task.repeats - 2, 2)
            runs = replace(runs, digests=both, kept=both, counts=counts, differed_in_process=True)
        return m.Result(Status.OK, "", seconds, m.Ran(runs))

    def soak(self, seconds, **request):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(soak, "clock", lambda: self.now)
            return self.sweep(soak_seconds=seconds, **{"configs": ()} | request)


def test_it_takes_its_time_and_shares_it_between_checks_and_configs(store):
    fleet = Soaked(store, nodes="a", workloads=5)
    report = fleet.soak(1000, configs=("default", "deterministic"))
    (total,) = report.sweep.soak
    assert 1000 < fleet.now < 1000 + 8 * START_SECONDS
    assert total.clean == total.repeats > 0.95 * 1000 / RUN_SECONDS
    runs = [each.runs for each in store.observations.list_observations(report.sweep.id)]
    assert (len(runs), sum(runs)) == (10, total.repeats + 10 * 6)
    assert min(runs) > 0.9 * max(runs)
    assert report.exit_status() == 0


def test_the_device_with_wrong_repeats_is_named_and_its_reruns_are_short(store):
    fleet = Soaked(store, {("b", 9): "flip"})
    report = fleet.soak(60)
    assert [each.repeats - each.clean for each in report.sweep.soak] == [0, 2, 0]
    assert {(f.devices, f.severity) for f in report.findings} == {(("cpu:b",), "error")}
    assert "clean on cpu:b" in text_of(report)
    assert max(task.repeats for job, _ in fleet.jobs.values() for task in job.tasks) <= 2000


def test_a_crash_in_the_soak_is_a_problem_and_the_other_checks_go_on(store):
    report = Soaked(store, {("a", 7): "crash"}, nodes="a").soak(60)
    (problem,) = report.sweep.problems
    assert "ended as crashed on cpu:a after" in problem
    assert report.exit_status() == 3
    assert report.sweep.soak[0].repeats > 40 / RUN_SECONDS


def test_a_cancelled_soak_reports_what_it_found(store):
    report = Soaked(store, {("a", 6): "flip", ("a", 9): "cancel"}, nodes="a").soak(3600)
    assert (report.sweep.state, report.sweep.problems) == ("cancelled", ())
    assert [each.kind for each in report.findings] == ["nondeterministic"]


def test_a_soak_with_nothing_steady_to_repeat_is_incomplete(store):
    report = Soaked(store, faults={"a": [0, BIT]}, nodes="a").soak(60, configs=("default",))
    assert report.sweep.problems[0].startswith("The soak repeated nothing on cpu:a")


@pytest.mark.parametrize("seed", range(20))
def test_merged_runs_count_each_result(seed):
    draw = random.Random(seed)
    processes = [Counter(draw.choices("aaaabc", k=draw.randint(1, 4))) for _ in range(4)]
    runs = (
        Runs(count=p.total(), digests=tuple(p), counts=tuple(p.values()) if len(p) > 1 else ())
        for p in processes
    )
    assert reduce(Runs.then, runs).by_digest == sum(processes, Counter())


def test_a_soak_that_is_shorter_than_a_start_still_repeats_every_check(store):
    report = Soaked(store, nodes="a", workloads=5).soak(1, configs=("default", "deterministic"))
    runs = [each.runs for each in store.observations.list_observations(report.sweep.id)]
    assert (len(runs), min(runs) > 6) == (10, True)
