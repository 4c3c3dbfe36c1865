"""A soak on three Ray nodes, one of which flips a bit too seldom for the usual runs to see it."""

import pytest

from tests.dispatch.cluster import user_cluster
from tests.recordings.shell import answer, write

pytestmark = pytest.mark.slow

RARE = """
    import itertools, os, samebits, torch

    calls = itertools.count(1)

    @samebits.workload(inputs=lambda: (torch.randn(64),))
    def doubled(x):
        result = x * 2
        if next(calls) % 50 == 0 and "FLIPS" in os.environ and x.dtype is torch.float32:
            result.view(torch.int32)[5] ^= 1
        return result
"""


def test_a_rare_fault_that_comes_back_makes_its_node_a_suspect(tmp_path):
    write(tmp_path, "rare.py", RARE)
    home = {"SAMEBITS_HOME": str(tmp_path / "home")}
    with user_cluster("a") as cluster:
        cluster.add_node("b", {"FLIPS": "1"})
        cluster.add_node("c")
        run = ("run", "rare.py", "--ray", cluster.address, "--check", "forward")
        assert answer(tmp_path, *run, "--config", "deterministic", **home)["findings"] == []
        report = answer(tmp_path, *run, "--soak", "20s", status=1, **home)

    wrong = {each["device"]: each["repeats"] - each["clean"] for each in report["sweep"]["soak"]}
    assert wrong["cpu:b"] > wrong["cpu:a"] == wrong["cpu:c"] == 0
    (found,) = report["findings"]
    assert (found["kind"], found["devices"], found["persistence"]) == (
        "suspect_device",
        ["cpu:b"],
        "unsteady",
    )
