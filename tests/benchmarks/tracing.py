"""What recording and comparing cost: python -m tests.benchmarks.tracing [steps] [diff]"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.timing import ROUNDS

WORKLOADS = Path(__file__).with_name("workloads")
SAMEBITS = [sys.executable, "-m", "samebits_daemon"]
MODELS = ((768, 4, 8, 128), (768, 4, 2, 128), (64, 4, 2, 32))  # width, layers, batch, tokens


def recorded(folder, *options):
    return [*SAMEBITS, "record", "-o", folder, *options, "--"]


def steps(scratch):
    for model in MODELS:
        script = [sys.executable, WORKLOADS / "training_steps.py", *map(str, model)]
        times = {}
        for _ in range(ROUNDS):
            every, none = tempfile.mkdtemp(dir=scratch), tempfile.mkdtemp(dir=scratch)
            for name, command in {
                "bare": script,
                "every op": recorded(every) + script,
                "outside the window": recorded(none, "--steps", "none") + script,
                "DebugMode": [*script, "debug"],
            }.items():
                done = subprocess.run(command, capture_output=True, check=True)
                times.setdefault(name, []).append(float(done.stdout))
        medians = {name: statistics.median(each) for name, each in times.items()}
        ratios = (
            f"{name} {1000 * t:.0f} ms, {t / medians['bare']:.2f}x" for name, t in medians.items()
        )
        print("width {}, {} layers, {} x {} tokens:".format(*model), "; ".join(ratios))
        print(f"  {bytes_for_an_op(every):.0f} bytes for an op")


def bytes_for_an_op(folder):
    done = subprocess.run([*SAMEBITS, "diff", "--json", folder, folder], capture_output=True)
    size = sum(each.stat().st_size for each in Path(folder).iterdir())
    return size / json.loads(done.stdout)["ops"]


def diff(scratch):
    script = [sys.executable, WORKLOADS / "million_ops.py"]
    changes = {"base": [], "identical": [], "parting at the end": ["609"], "at the start": ["0"]}
    for name, arguments in changes.items():
        subprocess.run(recorded(scratch / name) + script + arguments, check=True)
    print(f"{bytes_for_an_op(scratch / 'base'):.0f} bytes for an op")
    for name in list(changes)[1:]:
        began = time.perf_counter()
        command = [*SAMEBITS, "diff", scratch / "base", scratch / name]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        verdict = process.stdout.read().partition("\n")[0]
        megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
        print(f"diff, {name}: {time.perf_counter() - began:.1f} s, {megabytes:.0f} MB. {verdict}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ("steps", "diff"):
            {"steps": steps, "diff": diff}[part](Path(folder))
