"""Checks a healthy node many times, and then nodes with a flipped bit and with a hung card.

python -m tests.benchmarks.gate healthy CHECKS GOLDEN    # GOLDEN is from `samebits gate record`
python -m tests.benchmarks.gate planted
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter

from tests.runner.devices.command import simulated


def gate(*arguments, cards=()):
    """Its status, its first line and its wall time. As under Slurm, it has no PATH or HOME."""
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "samebits_daemon", "gate", *arguments],
        env=simulated(*cards) if cards else {},
        capture_output=True,
        text=True,
    )
    line = (done.stdout or done.stderr).partition("\n")[0]
    return done.returncode, line, time.monotonic() - began


def healthy(checks, golden):
    runs = [gate("check", golden) for _ in range(int(checks))]
    for status, line, _ in runs:
        if status:
            print(f"exit {status}: {line}")
    statuses, times = Counter(run[0] for run in runs), [run[2] for run in runs]
    print(f"checks by exit status: {dict(statuses)}")
    print(f"seconds: median {statistics.median(times):.1f}, longest {max(times):.1f}")


def planted():
    with tempfile.TemporaryDirectory() as golden:
        status, line, _ = gate("record", "card", "-o", golden, cards=["sound"])
        assert status == 0, line
        for cards in ("sound,flipping", "flipping", "sound,hanging", "hanging"):
            status, line, seconds = gate("check", golden, cards=cards.split(","))
            print(f"{cards}: exit {status} in {seconds:.1f} s: {line}")


if __name__ == "__main__":
    {"healthy": healthy, "planted": planted}[sys.argv[1]](*sys.argv[2:])
