"""Start a daemon, sweep the `quick` suite through the client, and print the report and metrics.

Run it with `make demo`. Everything listens on loopback, and nothing is left behind.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import samebits

SAMEBITS = [sys.executable, "-m", "samebits_daemon"]

# Without a GPU there is only one device, and so nothing to compare it with. A second Ray node
# that is held to the oldest instruction set really does round differently.
SECOND_NODE = """
[[ray.extra_nodes]]
name = "cpu-isa-default"
cpu_isa = "default"
"""


def main() -> int:
    with daemon() as (address, metrics_url), samebits.Client(address) as client:
        report = client.sweep("quick", on_change=Progress())

        # The report is plain data: report.findings, report.gaps, report.sweep.configs.
        # The command line lays it out.
        shown = subprocess.run([*SAMEBITS, "show", report.sweep.id, "--server", address])
        print_metrics(metrics_url)
    return report.exit_status() or shown.returncode


class Progress:
    """Says where the sweep stands: at each new phase, and every few seconds within one."""

    def __init__(self) -> None:
        self.start = self.last_said = time.monotonic()
        self.stage = ""

    def __call__(self, sweep: samebits.Sweep) -> None:
        now, stage = time.monotonic(), sweep.phase or sweep.state
        if stage != self.stage or now - self.last_said >= 5:
            self.stage, self.last_said = stage, now
            steps = f" {sweep.steps_done}/{sweep.steps_total}" if sweep.steps_total else ""
            print(f"{now - self.start:4.0f} s  {stage}{steps}", file=sys.stderr)


def print_metrics(url: str) -> None:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=30) as response:
        lines = response.read().decode().splitlines()
    print(f"\nWhat Prometheus scrapes from {url}, in part:\n")
    for line in lines:
        measure = re.match(r"samebits_(\w+_ratio|max_error_units|nondet_tol)\{", line)
        found = line.startswith("samebits_findings{") and not line.endswith(" 0.0")
        if measure or found:
            series, value = line.rsplit(" ", 1)
            print(f"{series} {float(value):.4g}")


@contextmanager
def daemon() -> Iterator[tuple[str, str]]:
    """Run `samebits serve` on free ports. Gives its gRPC address and the URL of its metrics."""
    with tempfile.TemporaryDirectory(prefix="samebits-demo-") as home:
        settings = Path(home, "settings.toml")
        settings.write_text("" if has_gpu() else SECOND_NODE)
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        # The nodes share this machine's cores, so an idle thread should sleep and not spin.
        environment = os.environ | {"SAMEBITS_HOME": home, "OMP_WAIT_POLICY": "PASSIVE"}
        with subprocess.Popen(
            [*SAMEBITS, "serve", "--settings", settings, *ports],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                assert process.stdout is not None
                ready = re.search(r"gRPC on (\S+) and (\S+)", process.stdout.readline())
                if ready is None:
                    sys.exit("demo: the daemon did not start")
                yield ready[1], ready[2]
            finally:
                process.terminate()
                process.wait()


def has_gpu() -> bool:
    # In a child, so that torch's memory is given back before the sweep.
    question = "import torch; print(torch.cuda.is_available() or torch.xpu.is_available())"
    answer = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True)
    return answer.stdout.strip() == "True"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the daemon then, too
    try:
        sys.exit(main())
    except samebits.SamebitsError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
