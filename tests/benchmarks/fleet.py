"""Simulated devices through the real daemon, judge and store: python -m tests.benchmarks.fleet"""

import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from samebits import Client
from samebits_daemon.cli import collect_seldom
from samebits_daemon.store import Store
from tests.benchmarks.simulated_fleet import REQUEST, SimulatedFleet
from tests.benchmarks.timing import ROUNDS
from tests.server.daemon import in_process

SIZES = (102, 1024)


def swept(address):
    with Client(address) as client:
        *_, sweep = client.watch_sweep(client.start_sweep("quick", **REQUEST).id)
    assert (sweep.state, sweep.coverage.ok) == ("complete", sweep.coverage.planned), sweep.error
    return sweep


def measure(devices):
    collect_seldom()
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder)) as store, in_process(store, SimulatedFleet(devices)) as daemon:
            began = time.perf_counter()
            sweep = swept(daemon.address)
            seconds = time.perf_counter() - began
        files = (each for each in Path(folder).rglob("*") if each.name != "reserve")
        stored = sum(each.stat().st_size for each in files)
    findings = sum(each.count for config in sweep.configs for each in config.findings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return sweep.coverage.ok, findings, seconds, peak, stored


def main():
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with ProcessPoolExecutor(1, **fresh) as pool:
        rounds = [[pool.submit(measure, n).result() for n in SIZES] for _ in range(ROUNDS)]
    times = []
    for devices, figures in zip(SIZES, zip(*rounds, strict=True), strict=True):
        count, findings, seconds, peak, stored = map(statistics.median, zip(*figures, strict=True))
        times.append(seconds)
        print(
            f"{devices} simulated devices: {count:,.0f} observations and {findings:,.0f} findings"
            f" in {seconds:.1f} s and {peak / 1e6:.0f} MB; {stored / count:.0f} bytes stored each"
        )
    print(f"ten times the fleet: {times[1] / times[0]:.1f} times the time")


if __name__ == "__main__":
    main()
