"""Times the report's files, and the page in Chromium, on made-up sweeps of a real one's size.

python -m tests.benchmarks.page [opinfo | fleet]
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from samebits import Check, Kind, Severity, Status
from samebits.records import ConfigSummary, Coverage
from samebits_daemon.store import Store
from tests.report.browser import chromium
from tests.report.fleets import cards
from tests.server.seed import add_sweep
from tests.server.test_web import serving
from tests.store import examples

SHAPES = {"opinfo": (700, 19_000, 2), "fleet": (34, 34, 1024)}  # workloads, cases, devices
CONFIGS = ("default", "deterministic", "tf32", "no_tf32")
CHECKS = (Check.FORWARD, Check.BACKWARD, Check.GRADCHECK)
MESSAGE = (
    "{} (sample {}, {}, float32) on {} under {}: it differs from a/cpu by up to {:.2g} in output at"
    " [3, 14]: {:.3g} error units, within the rounding limit of 256."
)
# Each runs in the page, and is timed until the next frame has been painted.
ACTIONS = {
    "search": "const e = document.querySelector('input'); e.value = 'op1';"
    " e.dispatchEvent(new Event('input'))",
    "clear the search": "const e = document.querySelector('input'); e.value = '';"
    " e.dispatchEvent(new Event('input'))",
    "switch the view": "document.querySelector('button[value=units]').click()",
    "select a cell": "document.querySelectorAll('[role=gridcell]')[21].focus()",
}
PAINTED = "requestAnimationFrame(() => setTimeout(arguments[0]))"


def seed(store, workloads, size, devices):
    chance = random.Random(0)
    fleet = cards(devices)
    cases = [examples.case(f"op{n % workloads}", sample=n // workloads) for n in range(size)]
    planned = size * len(CHECKS) * len(CONFIGS) * devices
    add_sweep(
        store,
        "large",
        fleet,
        configs=tuple(ConfigSummary(name=name) for name in CONFIGS),
        coverage=Coverage(workloads=workloads, cases=size, planned=planned, ok=planned),
        reference_device=fleet[0].id,
    )
    store.cases.set_cases("large", cases)
    findings = []
    for place, device in enumerate(fleet):
        observed = []
        for case, check, config in ((c, k, f) for f in CONFIGS for c in cases for k in CHECKS):
            where = {"check": check, "config": config}
            units, luck = chance.lognormvariate(-1, 1.5), chance.random()
            outcome = {"error_units": units}
            if luck < 0.02:
                outcome = {"status": Status.UNSUPPORTED, "reason": f"no kernel for {case.workload}"}
            observed.append(examples.observed(case, device=device.id, **where, **outcome))
            if place == 1 and luck > 0.85:
                words = (case.workload, case.sample, check, device.id, config, units / 1e7, units)
                findings.append(
                    examples.finding(
                        examples.digest(len(findings))[:16],
                        kind=Kind.DEVICE_MISMATCH,
                        severity=Severity.ERROR if luck > 0.9995 else Severity.INFO,
                        workload=case.workload,
                        devices=(*(one.id for one in fleet[1:513]), fleet[0].id),
                        error_units=units,
                        message=MESSAGE.format(*words),
                        **where,
                    )
                )
        store.evidence.add_observations("large", observed)
    store.findings.put_findings("large", findings)
    print(f"{planned:,} observations, {len(findings):,} findings, {devices:,} devices")


def write_files(folder):
    files = {form: folder / f"report.{form}" for form in ("html", "junit", "markdown", "csv")}
    command = [sys.executable, "-m", "samebits_daemon", "show"]
    # By way of a small process, since a child starts out with its parent's peak memory.
    measuring = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(f'{used.ru_utime + used.ru_stime:.1f} CPU-s, {used.ru_maxrss / 1e3:.0f} MB')"
    )
    print("all four files: ", end="", flush=True)
    subprocess.run(
        [sys.executable, "-c", measuring, *command, *(f"--{k}={v}" for k, v in files.items())],
        env=os.environ | {"SAMEBITS_HOME": str(folder)},
        check=True,
    )
    print(", ".join(f"{form} {file.stat().st_size / 1e6:.2f} MB" for form, file in files.items()))
    return files["html"]


def browse(page):
    """By the CPU time of the page's main thread, which other work on the machine leaves alone."""

    def spent(script=""):
        browser.execute_async_script(f"{script}; {PAINTED}")
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return 1000 * next(one["value"] for one in metrics if one["name"] == "ThreadTime")

    with chromium(page.with_name("profile")) as browser:
        browser.get(page.as_uri())
        browser.execute_cdp_cmd("Performance.enable", {})
        browser.refresh()  # the clock starts when it is enabled
        print(f"open: {spent():.0f} ms")
        for name, script in ACTIONS.items():
            before = spent()
            print(f"{name}: {spent(script) - before:.0f} ms")


def serve(store):
    def seconds(path):
        start = time.perf_counter()
        assert server.get(path, **{"Accept-Encoding": "gzip"}).status == 200
        return time.perf_counter() - start

    with serving(store) as server, ThreadPoolExecutor(1) as pool:
        alone = statistics.median(seconds("/metrics") for _ in range(5))
        first, meanwhile = pool.submit(seconds, "/sweeps/latest"), []
        while not first.done():
            meanwhile.append(seconds("/metrics"))
            time.sleep(1)
        print(f"served in {first.result():.1f} s, again in {seconds('/sweeps/latest'):.3f} s")
        print(f"/metrics: {alone:.3f} s alone, at most {max(meanwhile):.3f} s meanwhile")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Store(Path(home)) as opened:
        seed(opened, *SHAPES[sys.argv[1] if sys.argv[1:] else "opinfo"])
        browse(write_files(Path(home)))
        serve(opened)
