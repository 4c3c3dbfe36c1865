import os

import pytest

from samebits_daemon.dispatch.node.cores import usable_cores
from tests.faults.test_runner_memory import write

V2 = {"proc/self/cgroup": "0::/pods/ours\n", "sys/fs/cgroup/pods/ours/cpu.max": "max 100000\n"}
V1 = {"proc/self/cgroup": "5:cpu,cpuacct:/\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("files", "variable", "cores"),
    [
        ({}, "", 64),
        ({}, " 6 ", 6),
        ({}, "500", 64),
        (V2, "", 64),
        (V2 | {"sys/fs/cgroup/pods/cpu.max": "450000 100000\n"}, "", 4),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1}, "", 64),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": 50000}, "8", 1),
    ],
)
def test_a_node_has_the_least_of_its_limits(tmp_path, monkeypatch, files, variable, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    write(tmp_path, files)
    assert usable_cores({"SAMEBITS_CORES": variable}, tmp_path) == cores


@pytest.mark.parametrize("text", ["0", "-1", "2.5", "all", "²"])
def test_a_bad_number_of_cores_is_named(text):
    with pytest.raises(ValueError, match=f"SAMEBITS_CORES .* not '{text}'"):
        usable_cores({"SAMEBITS_CORES": text})
