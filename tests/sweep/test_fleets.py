"""Sweeps over real node agents, dressed as the machines that a test needs."""

import threading
from dataclasses import replace

import pytest

from samebits import SweepRequest
from samebits_daemon.dispatch.fleet import Inventory, NodeLostError, Unreached
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.messages import Observe
from samebits_daemon.store import Store
from samebits_daemon.sweep.lifecycle import close_abandoned, submit
from samebits_daemon.sweep.planning.device_selection import select
from samebits_daemon.sweep.planning.requests import make_plan
from tests.judge.evidence_builder import DEVICES
from tests.sweeping import sweep

FILE = """
import torch, samebits

@samebits.workload(inputs=lambda: (torch.randn(64, 64), torch.randn(64, 64)))
def product(a, b):
    if a.dtype == torch.float32 and torch.get_float32_matmul_precision() == "high":
        a = a.half().float()  # as a device with TF32 would
    return a @ b

@samebits.workload(inputs=lambda: (torch.randn(64),))
def wrong(x):
    return x + (x.dtype == torch.float32)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "work.py").write_text(FILE)
    return tmp_path / "work.py"


class Gone:
    def missing(self, digests):
        raise NodeLostError("node b is gone")

    cpu_runners = missing


class TwoNodes(LocalFleet):
    def discover(self):
        cpu = super().discover().devices[0]
        self.real = super().node(cpu)
        cpu = replace(cpu, features=(*cpu.features, "tf32"))
        return Inventory(devices=tuple(replace(cpu, id=f"cpu:{n}", node=n) for n in "ab"))

    def node(self, device):
        return self.real


class OneGone(TwoNodes):
    def node(self, device):
        return Gone() if device.node == "b" else self.real


def test_the_judge_gets_the_control_run_and_the_second_reference_that_it_asks_for(tmp_path, file):
    swept = sweep(tmp_path, file, fleet=TwoNodes, configs=("tf32",), devices=("a",), processes=1)
    (excused,), (failed,) = swept.findings("product"), swept.findings("wrong")
    assert (excused.severity, failed.severity) == ("warning", "error")
    assert "goes away with tf32=false" in excused.message
    assert "made on cpu:a and again on cpu:b" in failed.message


def test_a_lost_nodes_work_is_lost_and_not_moved(tmp_path, file):
    swept = sweep(tmp_path, file, fleet=OneGone, configs=("default",), match=("product",))
    assert sorted((o.device, o.status, o.reason) for o in swept.observations()) == [
        ("cpu:a", "ok", ""),
        ("cpu:b", "lost", "node b is gone"),
    ]
    assert (swept.report.sweep.state, swept.report.exit_status()) == ("partial", 3)
    assert swept.report.sweep.problems == ("No observation was ok on cpu:b.",)


def test_a_cancelled_sweep_keeps_what_ran_and_loses_the_rest(tmp_path, file, monkeypatch):
    stop, start = threading.Event(), Agent.start

    def stop_at_the_second_config(agent, job, *_):
        if isinstance(job.tasks[0], Observe) and job.flags.get("deterministic"):
            stop.set()
        return start(agent, job)

    monkeypatch.setattr(Agent, "start", stop_at_the_second_config)
    monkeypatch.setattr(Agent, "cpu_runners", lambda *_: 1)
    swept = sweep(tmp_path, file, stop=stop)
    ran = swept.report.sweep.coverage
    assert (swept.report.sweep.state, swept.report.exit_status()) == ("cancelled", 3)
    assert (ran.planned, ran.ok + ran.lost) == (4, 4)
    assert min(ran.ok, ran.lost) > 0


def test_a_sweep_whose_process_died_is_never_taken_for_clean(tmp_path):
    with Store(tmp_path) as store:
        sweep_id = submit(store, make_plan(SweepRequest(), store)).id
    with Store(tmp_path) as store:
        close_abandoned(store)
        report = store.get_report(sweep_id)
    assert (report.sweep.state, report.exit_status()) == ("failed", 3)


HIDDEN = Unreached(node="c1", vendor="nvidia", reason="torch does not see a card")


@pytest.mark.parametrize(
    ("globs", "problems"), [((), 1), (("c1",), 1), (("cpu", "nvidia"), 1), (("cpu",), 0)]
)
def test_a_card_that_torch_cannot_see_is_a_problem_unless_it_was_left_out(globs, problems):
    inventory = Inventory(devices=(DEVICES["c1"],), unreached=(HIDDEN,))
    assert len(select(inventory, SweepRequest(devices=globs), "").problems) == problems


def test_the_reference_device_is_a_cpu_and_stays_the_same_when_nodes_join():
    joined = replace(DEVICES["c1"], id="c0", node="c0")
    inventory = Inventory(devices=(DEVICES["n1"], joined, DEVICES["c1"]))
    assert select(inventory, SweepRequest(), "").devices[0].id == "c0"
    assert select(inventory, SweepRequest(), "c1").devices[0].id == "c1"
    chosen = select(inventory, SweepRequest(reference_device="nvidia"), "c1")
    assert (chosen.devices[0].id, chosen.cpus[0].id) == ("n1", "c1")
