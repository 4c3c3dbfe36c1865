from samebits import Status
from samebits_daemon import messages as m
from samebits_daemon.runner import result_writer, worker
from samebits_daemon.sweep.planning.sources import suite_of_source

FILE = b"""
import samebits, torch
for name, size in {"large": 1 << 19, "small": 1 << 17}.items():
    samebits.workload(inputs=lambda size=size: (torch.ones(size),), name=name)(torch.neg)
"""


def test_too_large_a_tensor_costs_its_own_case_and_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(result_writer, "MOST_BYTES", 1 << 20)
    runner = worker.Worker(m.Setup(None, {}, str(tmp_path / "in"), str(tmp_path / "out")))

    def perform(task):
        return runner.perform(task)[0]()

    suite = suite_of_source(tmp_path / "sizes.py", FILE, ())
    assert perform(m.Load(suite)).status is Status.OK
    refused = perform(m.Freeze("sizes", "large", ""))
    assert refused.status is Status.ERROR
    assert "return less, or split the workload" in refused.reason
    assert not list(tmp_path.glob("out/*/*"))
    assert perform(m.Freeze("sizes", "small", "")).status is Status.OK
