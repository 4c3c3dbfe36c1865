"""How much of `--budget 2m` goes to cases: python -m tests.benchmarks.budget

A second counts if some runner is making, running or examining a case in it. Imports, process
starts, the store and the judge do not count.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from samebits_daemon.dispatch.process.runner_process import RunnerProcess
from samebits_daemon.local import session
from tests.benchmarks.released import RELEASE, checkout, importing_from
from tests.server.daemon import SAMEBITS
from tests.sweeping import sweep

SECONDS = 120


def covered(spans):
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def now(home):
    spans, ask_all = [], RunnerProcess.ask_all

    def timed(*arguments):
        began = time.monotonic()
        try:
            yield from ask_all(*arguments)
        finally:
            spans.append((began, time.monotonic()))

    session.starter().close()
    with patch.object(RunnerProcess, "ask_all", timed):
        done = sweep(home, "opinfo", budget_seconds=SECONDS).report.sweep
    took = (done.finished_at - done.started_at).total_seconds()
    share = covered(spans) / max(took, SECONDS)
    return f"{done.coverage.cases:,} cases in {took:.0f} s, {share:.0%} of it on cases"


def released(home):
    variables = os.environ | importing_from(checkout()) | {"SAMEBITS_HOME": str(home)}
    command = [*SAMEBITS, "run", "opinfo", f"--budget={SECONDS}", "--json"]
    began = time.monotonic()
    done = subprocess.run(command, env=variables, capture_output=True)
    cases = json.loads(done.stdout)["sweep"]["coverage"]["cases"]
    return f"{cases:,} cases in {time.monotonic() - began:.0f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, measure in (("now", now), (RELEASE, released)):
            for which in ("first", "second"):
                print(f"{name}, {which} sweep: {measure(Path(folder) / name)}", flush=True)
