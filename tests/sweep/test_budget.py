"""Budgets: the real engine, judge and store, over scripted nodes whose work moves a clock."""

import json
import random
from dataclasses import replace

import pytest

from samebits import Status
from samebits_daemon import messages as m
from samebits_daemon.cli import main, options
from samebits_daemon.store import Store
from samebits_daemon.sweep.execution import budget
from tests.judge.scripted_peers import BIT
from tests.store.test_suspects import Scripted

START_SECONDS, SAMPLES = 3.0, 5


class Timed(Scripted):
    """Each workload has several samples. A run takes `slowness` times as long as its trial did."""

    now = 0.0

    def __init__(self, store, faults=None, *, slowness=1.0, freezing=0.0, workloads=40, nodes="a"):
        super().__init__(store, faults, nodes, workloads)
        self.slowness, self.freezing = slowness, freezing

    def answer(self, node, task):
        if not isinstance(task, m.Freeze):
            return super().answer(node, task)
        self.now += self.freezing
        (case,), draw = super().answer(node, task).cases, random.Random(task.workload)
        return m.Frozen(
            tuple(
                replace(case, id=f"{case.id} {n}", sample=n, trial_seconds=draw.uniform(0.1, 1))
                for n in range(SAMPLES)
            )
        )

    def start(self, job, *_):
        if not isinstance(job.tasks[0], m.Observe):
            return super().start(job)
        node = job.device.node
        times = [t.case.trial_seconds * t.repeats * self.slowness for t in job.tasks]
        results = (
            m.Result(Status.OK, "", seconds, self.answer(node, task))
            for task, seconds in zip(job.tasks, times, strict=True)
        )
        with self.lock:
            self.now += START_SECONDS + sum(times) if node == "a" else 0
            self.batches.append(m.Batch(tuple(results), {}, done=True))
            return str(len(self.batches) - 1)

    def within(self, seconds, **request):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(budget, "clock", lambda: self.now)
            self.now = 0.0
            report = self.sweep(budget_seconds=seconds, **request)
        return report, {(c.workload, c.sample) for c in self.store.cases.get_cases(report.sweep.id)}


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


@pytest.mark.parametrize(("slowness", "seconds"), [(0.2, 100), (1, 100), (1, 500), (6, 500)])
def test_a_sweep_uses_most_of_its_budget_and_no_more(store, slowness, seconds):
    fleet = Timed(store, slowness=slowness)
    report, ran = fleet.within(seconds)
    assert 0.75 * seconds < fleet.now <= seconds
    coverage = report.sweep.coverage
    assert (coverage.planned, coverage.ok, coverage.cases) == (len(ran),) * 3
    assert 0 < coverage.left_out == 40 * SAMPLES - len(ran)
    short = {f"w{n}" for n in range(40) if any((f"w{n}", s) not in ran for s in range(SAMPLES))}
    assert set(report.sweep.left_out) == short
    assert report.sweep.notes[0].startswith("The budget left out cases of w")
    assert (report.gaps, report.exit_status()) == ((), 0)


def test_a_budget_that_is_enough_leaves_nothing_out(store):
    report, ran = Timed(store).within(2000)
    assert (len(ran), report.sweep.coverage.left_out, report.sweep.notes) == (40 * SAMPLES, 0, ())


def test_every_workload_comes_before_a_second_sample_and_all_cases_have_their_turn(store):
    fleet = Timed(store)
    sweeps = [fleet.within(250)[1] for _ in range(4)]
    assert len({workload for workload, _ in sweeps[0]}) == 40
    assert not sweeps[0] & sweeps[1]
    assert len(set().union(*sweeps)) == 40 * SAMPLES


def test_even_a_budget_that_nothing_fits_moves_on(store):
    fleet = Timed(store, workloads=1)
    assert sorted(min(fleet.within(0.1)[1]) for _ in range(SAMPLES)) == [
        ("w0", sample) for sample in range(SAMPLES)
    ]


def test_cases_with_findings_run_every_time_and_do_not_stop_the_rotation(store):
    fleet = Timed(store, {("a", "w7"): [0, 1]})
    fleet.sweep()
    racy = {("w7", sample) for sample in range(SAMPLES)}
    first, second = (fleet.within(100)[1] for _ in range(2))
    assert first & second == racy
    fleet.faults = {("a", f"w{n}"): [0, 1] for n in range(30)}
    fleet.sweep()
    clean = [workload for workload, _ in fleet.within(200)[1] if int(workload[1:]) >= 30]
    assert len(clean) > 10


def test_a_suspects_case_comes_first_so_that_it_can_be_cleared(store):
    Timed(store, {("c", "w9"): [BIT]}, nodes="abc", workloads=10).sweep()
    assert len(store.suspects.list_suspects()) == SAMPLES
    Timed(store, nodes="abc", workloads=10).within(80)
    assert store.suspects.list_suspects() == []


def test_a_baselines_cases_get_half_of_the_time_although_they_have_just_run(store):
    fleet = Timed(store)
    before, ran = fleet.within(200)
    after, again = fleet.within(200, baseline=before.sweep.id)
    assert min(len(again & ran), len(again - ran)) > len(again) / 4
    assert (after.diff.compared, after.exit_status()) == (len(again & ran), 0)


def test_freezing_stops_at_its_share_and_later_sweeps_go_on_with_it(store):
    fleet = Timed(store, freezing=5.0, slowness=0.01)
    first, _ = fleet.within(200)
    assert (first.sweep.coverage.workloads, len(first.sweep.left_out)) == (16, 24)
    assert fleet.now <= 200
    assert [fleet.within(200)[0].sweep.coverage.workloads for _ in range(2)] == [32, 40]


def test_a_users_workloads_take_turns_at_being_frozen_again(store, tmp_path):
    (tmp_path / "own.py").write_text("")
    fleet = Timed(store, freezing=5.0, slowness=0.01)
    sweeps = [fleet.within(200, suites=(str(tmp_path / "own.py"),))[1] for _ in range(6)]
    assert [len(ran) for ran in sweeps] == [16 * SAMPLES] * 6
    assert len(set().union(*sweeps[:3])) == len(set().union(*sweeps[3:])) == 40 * SAMPLES


def test_the_report_says_what_was_left_out(store, monkeypatch, capsys):
    report, _ = Timed(store).within(100)
    monkeypatch.setenv("SAMEBITS_HOME", str(store.home))
    assert main(["show"]) == 0
    left_out = report.sweep.coverage.left_out
    assert f"{left_out} cases did not fit the budget" in " ".join(capsys.readouterr().out.split())
    main(["show", "--json"])
    assert json.loads(capsys.readouterr().out)["coverage"]["left_out"] == left_out


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("10m", 600), ("90", 90), ("1h30m", 5400), ("1.5H", 5400), (" 2 min 5 s", 125)],
)
def test_a_duration_as_people_write_it(text, seconds):
    assert options.duration(None, None, text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "10ms", "-5m", "0", "1h30", "nan"])
def test_a_bad_budget_is_refused(text, capsys):
    assert main(["run", f"--budget={text}"]) == 2
    assert "budget" in capsys.readouterr().err
