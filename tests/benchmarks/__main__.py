"""`make bench`: the figures of docs/reference/performance.md. Nothing else should run meanwhile."""

import subprocess
import sys

for name in sys.argv[1:] or (
    "sweeps",
    "budget",
    "large_cases",
    "tracing",
    "explain",
    "nodes",
    "fleet",
    "scrape",
):
    print(f"## {name}", flush=True)
    subprocess.run([sys.executable, "-u", "-m", f"tests.benchmarks.{name}"], check=True)
