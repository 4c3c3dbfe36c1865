"""The memory, disk and time that real models take. It needs 10 GiB of memory, and of disk.

To run one part, name it: `python -m tests.benchmarks.large_cases memory` or `speed`.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks.released import RELEASE, ROOT, checkout, importing_from

WORKLOADS = Path(__file__).with_name("workloads")
MODEL_BYTES = 4 << 30


def forward_sweep(file, home, *options, source=ROOT):
    """Returns its seconds, its CPU-seconds, and each runner's peak resident bytes."""
    command = [sys.executable, "-P", "-m", "samebits_daemon", "run", file, "--check", "forward"]
    variables = os.environ | {"SAMEBITS_HOME": str(home)} | importing_from(source)
    began, spent, peaks = time.perf_counter(), cpu_seconds(), {}
    with tempfile.TemporaryFile() as log:
        sweep = psutil.Popen([*command, *options], env=variables, stdout=log, stderr=log)
        while sweep.poll() is None:
            peaks |= runners_peaks(sweep)
            time.sleep(0.2)
        log.seek(0)
        assert sweep.returncode == 0, log.read().decode()
    return time.perf_counter() - began, cpu_seconds() - spent, list(peaks.values())


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def runners_peaks(sweep):
    """The kernel's own high-water mark, which counts mapped files too."""
    peaks = {}
    with suppress(psutil.Error, OSError, IndexError):
        for child in sweep.children(recursive=True):
            if "samebits_daemon.runner" in child.cmdline():
                status = Path(f"/proc/{child.pid}/status").read_text()
                peaks[child.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
    return peaks


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def memory(folder):
    file, home = folder / "model.py", folder / "home"
    file.write_text((WORKLOADS / "large_model.py").read_text())
    seconds, _, peaks = forward_sweep(file, home)
    shares = ", ".join(f"{peak / MODEL_BYTES:.2f}x" for peak in peaks)
    print(f"4 GiB model: {seconds:.0f} s; the runners' peak memory: {shares}")
    print(f"its store: {(before := size_of(home)) / MODEL_BYTES:.4f}x")
    file.write_text(file.read_text().replace("torch.randn(4,", "torch.randn(2,"))
    forward_sweep(file, home, "--config", "default", "--processes", "1")
    print(f"after an edit of the file, the store grew by {size_of(home) / before - 1:.3%}")


def speed(folder):
    file, times = WORKLOADS / "distilgpt2.py", []
    subprocess.run([sys.executable, "-P", file], check=True, capture_output=True)  # downloads it
    for name, source in ((RELEASE, checkout()), ("now", ROOT)):
        seconds, cpu, peaks = forward_sweep(file, folder / name, source=source)
        times.append(seconds)
        print(
            f"distilgpt2 in two dtypes, {name}: {seconds:.0f} s, {seconds / times[0]:.2f}x; "
            f"{cpu:.0f} CPU-s, {max(peaks) >> 20:,} MiB in the largest runner, "
            f"{size_of(folder / name) >> 20:,} MiB stored"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("memory", "speed"):
        with tempfile.TemporaryDirectory() as scratch:
            {"memory": memory, "speed": speed}[part](Path(scratch))
