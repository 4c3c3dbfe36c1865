"""The time to explain why MiniLM depends on its batch: python -m tests.benchmarks.explain"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.timing import ROUNDS

WORKLOAD = Path(__file__).with_name("workloads") / "minilm.py"


def samebits(home, *arguments):
    command = [sys.executable, "-m", "samebits_daemon", *map(str, arguments), "--json"]
    done = subprocess.run(command, env=os.environ | {"SAMEBITS_HOME": home}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(home):
    findings = samebits(home, "run", WORKLOAD, "--config", "default")["findings"]
    if not (found := [each for each in findings if each["variant"].startswith("batch")]):
        sys.exit("MiniLM does not depend on its batch on this processor")
    for _ in range(ROUNDS):
        began, cpu = time.perf_counter(), cpu_seconds()
        explained = samebits(home, "explain", found[0]["id"])
        seconds, op = time.perf_counter() - began, explained["first_op"]
        print(
            f"{seconds:.0f} s, {cpu_seconds() - cpu:.0f} s of CPU, load {os.getloadavg()[0]:.1f}: "
            f"{op['name']} in {op['module']}; fixes {[fix['flags'] for fix in explained['fixes']]}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
