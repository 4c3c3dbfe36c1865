"""Real sweeps, explained. Every set of flags costs a process, so each case is explained once."""

from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from samebits.errors import UnavailableError
from samebits.records import Check, Inventory
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.inquiry.explain import explain
from samebits_daemon.inquiry.explain.other_devices import BetweenDevices
from samebits_daemon.inquiry.explain.races import RaceReplay
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.store import Store
from tests.known_cases import WORKLOADS
from tests.runner.devices.command import samebits, simulated
from tests.sweeping import sweep

OURS = Path(__file__).with_name("workloads.py")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("explained")


@pytest.fixture(scope="module")
def swept(home):
    return sweep(
        home,
        *(WORKLOADS / "races.py", WORKLOADS / "faults.py", OURS),
        match=("accumulate", "long_norm", "racy_*", "total"),
        configs=("default", "threads=1"),
        checks=("forward",),
        repeats=3,
        processes=1,
    )


@contextmanager
def opened(home, swept):
    with (
        Store(home) as store,
        closing(LocalFleet(store.tensors)) as fleet,
        Inquiry(store, fleet, swept.report.sweep.id) as inquiry,
    ):
        yield inquiry


@pytest.fixture(scope="module")
def inquiry(home, swept):
    with opened(home, swept) as inquiry:
        yield inquiry


def test_the_index_put_race_has_two_fixes_with_their_costs(home, swept):
    (finding,) = swept.findings("accumulate", kind="nondeterministic")
    found = samebits("explain", finding.id[:8], "--json", environment={"SAMEBITS_HOME": str(home)})
    assert (found.status, found.reproduced, found.cause, found.tried) == (0, True, "race", [])
    flags = [fix["flags"] for fix in found.fixes]
    assert sorted(flags, key=str) == [{"deterministic": True}, {"threads": 1}]
    assert 0 < found.fixes[0]["slowdown"] <= found.fixes[1]["slowdown"]
    assert all(fix["confidence"] >= 0.99 for fix in found.fixes)
    assert found.first_op["name"] == "aten.index_put"
    assert found.first_op["source"].startswith(f"{WORKLOADS / 'races.py'}:")


@pytest.mark.parametrize(
    ("check", "code"), [("forward", "bias = torch.zeros"), ("backward", "picked = self.table[")]
)
def test_a_race_in_the_middle_of_a_transformer_is_traced_to_its_module(inquiry, swept, check, code):
    # The sweep's three runs may have missed so small a race.
    (like,) = swept.findings("accumulate", kind="nondeterministic")
    (seen,) = swept.observations(f"racy_{check}", config="default")
    race = RaceReplay(
        inquiry, replace(like, suite=seen.suite, workload=seen.workload, check=Check(check))
    )
    assert race.establish()
    op = race.trace_result().first_op
    assert (op.name, op.module) == ("aten.index_put", "blocks.1.mixer")
    assert op.backward == (check == "backward")
    assert op.code.startswith(code)


def test_no_flag_helps_the_long_norm(inquiry, swept):
    findings = swept.findings("long_norm", kind="inaccurate", config="default")
    if not findings:
        pytest.skip("vector_norm is accurate on this processor, under this torch")
    found = explain(inquiry, findings[0])
    assert found.reproduced
    assert found.fixes == ()
    assert found.message.endswith("No flag helps.")
    assert {"deterministic=true", "threads=1"} < set(found.tried)
    assert (found.cause, found.first_op.name) == ("kernel", "aten.linalg_vector_norm")


@pytest.mark.slow
def test_a_sum_that_depends_on_the_thread_count_agrees_once_both_sides_have_one(inquiry, swept):
    (finding,) = swept.findings("total", kind="config_mismatch")
    found = explain(inquiry, finding)
    assert found.cause == "thread_count"
    assert sorted(fix.flags["threads"] for fix in found.fixes) == [1, 2]
    assert "deterministic=true" in found.tried
    assert (found.first_op.name, found.first_op.position) == ("aten.sum", 1)
    errors = {each.config: each.error_units for each in swept.observations("total")}
    assert found.closer == min(errors, key=errors.get)


def test_a_finding_whose_device_is_gone_is_refused(inquiry, swept):
    (finding,) = swept.findings("total", kind="config_mismatch")
    with pytest.raises(UnavailableError, match="cpu:gone is not among the devices here"):
        explain(inquiry, replace(finding, devices=("cpu:gone",)))


@pytest.mark.slow
def test_a_wrong_card_is_traced_against_the_cpu_and_then_against_its_record(tmp_path, monkeypatch):
    for name, value in simulated("wrong").items():
        monkeypatch.setenv(name, value)
    swept = sweep(tmp_path, OURS, match=("gate",), configs=("default",), processes=1)
    (finding,) = swept.findings(kind="device_mismatch")
    card, cpu = finding.devices
    with opened(tmp_path, swept) as inquiry:
        mismatch = BetweenDevices(inquiry, finding)
        assert mismatch.establish()
        assert mismatch.trace_result().first_op.name == "aten.sigmoid"
        assert mismatch.closer()[0] == cpu

        inquiry._inventory = Inventory(devices=(inquiry.device(cpu),))
        without_card = BetweenDevices(inquiry, replace(finding, devices=(cpu, card)))
        assert without_card.look([mismatch.bases[1].runs])
        assert f"{card} is not among the devices here" in without_card.notes[0]


def test_no_cure_is_called_complete_while_only_samebits_seeds_a_generator(tmp_path):
    swept = sweep(tmp_path, OURS, configs=("default",), match=("shuffled_race",), processes=1)
    with opened(tmp_path, swept) as inquiry:
        found = explain(inquiry, *swept.findings(kind="nondeterministic"))
    assert [fix.flags for fix in found.fixes] == [{"threads": 1}]
    assert "That is no complete cure" in found.message
    assert "numpy.random at workloads.py:" in found.message
