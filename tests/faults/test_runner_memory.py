"""The memory watch on plain processes, which cost no import of torch, and on made-up nodes."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from samebits_daemon.dispatch.memory.node_memory import NodeMemory, ray_threshold
from samebits_daemon.dispatch.memory.watchdog import GIB, MemoryWatchdog
from tests.dispatch.jobs import eventually, gone

MIB = 1 << 20
HOLD = "import sys; held = b'x' * ({} << 20); print(flush=True); sys.stdin.read()"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "draft").write_text(str(text))
        (root / "draft").replace(root / name)


def meminfo(total, available):
    return {"proc/meminfo": f"MemTotal: {total >> 10} kB\nMemAvailable: {available >> 10} kB\n"}


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(watch, source, limit_gib=None):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, "-S", "-c", source]
            process = stack.enter_context(subprocess.Popen(command, process_group=0, **pipes))
            memory_limit = watch.admit(process.pid, limit_gib)
            stack.callback(watch.release, memory_limit)
            stack.callback(memory_limit.processes.kill)
            return process, memory_limit

        yield start


def test_children_count_and_die_even_in_sessions_of_their_own(start):
    source = f"""
import subprocess, sys
for _ in range(2):
    command = [sys.executable, "-S", "-c", "input(); " + {HOLD.format(60)!r}]
    child = subprocess.Popen(command, stdin=-1, stdout=-3, start_new_session=True)
    print(child.pid, flush=True)
    sys.children = [*getattr(sys, "children", []), child]
input()
for child in sys.children:
    child.stdin.write(b"\\n"), child.stdin.flush()
input()
"""
    process, memory_limit = start(MemoryWatchdog(NodeMemory()), source, 0.1)
    children = [int(process.stdout.readline()) for _ in range(2)]
    process.stdin.write(b"\n")
    process.stdin.flush()
    assert process.wait(120) == -signal.SIGKILL
    assert memory_limit.kill_reason == "was killed at its memory limit of 0.1 GiB"
    eventually(lambda: gone(*children))


def test_shared_pages_and_reserved_addresses_count_once_and_not_at_all(start):
    source = """
import mmap, os, sys
reserved = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, prot=0)  # as CUDA does
held = b"x" * (50 << 20)
os.fork(), os.fork()  # as a pool of compilers does
sys.stdin.read()
"""
    process, memory_limit = start(MemoryWatchdog(NodeMemory()), source, 0.125)
    eventually(lambda: memory_limit.processes.resident() > 200 * MIB)
    assert not memory_limit.above(memory_limit.limit)
    assert 50 * MIB < memory_limit.processes.held() < 100 * MIB
    assert (process.poll(), memory_limit.kill_reason) == (None, "")
    assert Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "1000\n"


def test_the_largest_runner_goes_before_rays_monitor_would_act(start, tmp_path):
    write(tmp_path, meminfo(10 * GIB, 5 * GIB))
    watch = MemoryWatchdog(NodeMemory(ray_threshold({}), tmp_path))
    (small, spared), (large, memory_limit) = (start(watch, HOLD.format(size)) for size in (1, 100))
    assert memory_limit.limit == 5 * GIB
    small.stdout.readline(), large.stdout.readline()
    write(tmp_path, meminfo(10 * GIB, 512 * MIB + 64 * MIB))
    assert large.wait(120) == -signal.SIGKILL
    assert "running out of memory (0.0625 GiB of 10 GiB to spare)" in memory_limit.kill_reason
    assert (small.poll(), watch.why_killed(spared)) == (None, "")
    write(tmp_path, {"proc/vmstat": "pgfault 9\noom_kill 1\n"})
    assert "by the kernel" in watch.why_killed(spared)


V2 = {
    "proc/self/cgroup": "0::/pods/ours\n",
    "sys/fs/cgroup/pods/ours/memory.max": "max\n",
    "sys/fs/cgroup/pods/memory.max": 4 * GIB,
    "sys/fs/cgroup/pods/memory.current": 3 * GIB,
    "sys/fs/cgroup/pods/memory.stat": f"anon 1\ninactive_file {GIB}\nactive_file {GIB}\n",
}
V1_IN_A_CONTAINER = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 2 * GIB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 2 * GIB,
    "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {GIB}\n",
}
V1_UNLIMITED = V1_IN_A_CONTAINER | {"sys/fs/cgroup/memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.mark.parametrize(
    ("files", "total", "left"),
    [
        ({}, 16, 8),
        (V2, 4, 3),
        (V2 | meminfo(16 * GIB, GIB), 4, 1),
        (V1_IN_A_CONTAINER, 2, 1),
        (V1_UNLIMITED, 16, 8),
    ],
)
def test_a_nodes_memory_is_the_tightest_of_its_machine_and_cgroups(tmp_path, files, total, left):
    write(tmp_path, meminfo(16 * GIB, 8 * GIB) | files)
    node = NodeMemory(root=tmp_path)
    assert (node.total, node.left()) == (total * GIB, left * GIB)


def test_rays_threshold_is_read_as_the_node_set_it():
    assert ray_threshold({"RAY_memory_usage_threshold": "0.8"}) == 0.8
    assert ray_threshold({"RAY_memory_usage_threshold": "most"}) == 0.95
    assert ray_threshold({"RAY_memory_monitor_refresh_ms": "0"}) == 1
