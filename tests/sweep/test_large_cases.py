"""Whole sweeps of a model whose weights have files of their own."""

import pytest

from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.dispatch.ray.fleet import ExtraNode, RayFleet
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.retention import Retention
from tests.sweeping import sweep

FILE = """
import samebits, torch
from torch import nn

torch.manual_seed({seed})
model = nn.Sequential(nn.Linear(2200, 2200), nn.GELU(), nn.Linear(2200, 2200)).eval()
inputs = lambda: (torch.randn(2, 2200),)
samebits.workload(inputs=inputs, name="model", dtypes={dtypes})(model)
"""
FAULT = """
@samebits.workload(inputs=inputs)
def wrong(x):
    return model(x) * (1.01 if x.dtype == torch.float32 else 1)
"""
BRIEF = {"configs": ("default",), "checks": ("forward",), "processes": 1, "repeats": 2}
WEIGHTS = 2 * 2200 * 2200 * 4


def written(folder, seed=0, dtypes=(), more=""):
    (folder / "big.py").write_text(FILE.format(seed=seed, dtypes=dtypes) + more)
    return folder / "big.py"


def weights_in(home):
    with Store(home) as store:
        return sum(size for size in store.tensors.sizes().values() if size > 1 << 20)


def test_a_fault_is_found_and_a_node_without_room_refuses(tmp_path, monkeypatch):
    file = written(tmp_path, dtypes=("float32", "bfloat16"), more=FAULT)
    swept = sweep(tmp_path, file, **BRIEF)
    assert swept.alarms("model") == []
    assert [each.kind for each in swept.findings("wrong", severity="error")] == ["inaccurate"]
    assert weights_in(tmp_path) == WEIGHTS

    with Store(tmp_path) as store:
        store.retention.prune(Retention(max_tensor_gib=0))
    assert weights_in(tmp_path) == WEIGHTS

    monkeypatch.setattr(LocalFleet, "node", lambda fleet, _: _with_room(fleet._open(), 1 << 20))
    again = sweep(tmp_path, cases_from=swept.report.sweep.id, **BRIEF)
    assert {each.reason for each in again.observations(dtype="float32", status="unsupported")} == {
        "its inputs take 37 MiB, and a runner on this node can hold 1 MiB"
    }
    assert again.report.exit_status() == 3


def _with_room(node, size):
    room = type(node).room(node, None)._replace(largest_case=size)
    node.room = lambda _: room
    return node


@pytest.mark.slow
def test_a_baseline_keeps_its_weights_and_pruning_takes_only_the_others(tmp_path):
    first = sweep(tmp_path, written(tmp_path), **BRIEF).report.sweep.id
    later = sweep(tmp_path, written(tmp_path, seed=1), baseline=first, **BRIEF)
    assert "The baseline's inputs were run" in " ".join(later.report.sweep.notes)
    assert (later.report.diff.changed, later.report.diff.uncompared) == ((), ())
    assert weights_in(tmp_path) == 2 * WEIGHTS
    with Store(tmp_path) as store:
        store.retention.prune(Retention())
    assert weights_in(tmp_path) == WEIGHTS
    assert sweep(tmp_path, cases_from=first, **BRIEF).alarms("model") == []


@pytest.mark.slow
def test_on_three_ray_nodes(tmp_path):
    nodes = [ExtraNode(name, {}) for name in ("second", "third")]
    file = written(tmp_path, dtypes=("float32", "bfloat16"))
    request = BRIEF | {"checks": ("forward", "backward")}
    swept = sweep(tmp_path, file, fleet=lambda _: RayFleet(None, nodes), **request)
    assert len(swept.observations(status="ok")) == 3 * 2 * 2
    assert (swept.alarms(), swept.report.sweep.problems) == ([], ())
