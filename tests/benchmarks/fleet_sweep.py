"""One sweep of simulated devices, for `fleet`: python fleet_sweep.py DEVICES [scrape]

It prints its figures as JSON. It also runs on the released checkout, and then imports that
checkout's own simulated fleet.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from samebits_daemon.cli import collect_seldom
from samebits_daemon.store import Store
from tests.benchmarks import scrape
from tests.benchmarks.fleet import swept
from tests.benchmarks.simulated_fleet import SimulatedFleet
from tests.server.daemon import eventually, in_process


def sweep_figures(folder, devices):
    with Store(folder) as store, in_process(store, SimulatedFleet(devices)) as daemon:
        began = time.perf_counter(), time.process_time()
        sweep = swept(daemon.address)
        seconds, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    return {
        "observations": sweep.coverage.ok,
        "findings": sum(each.count for config in sweep.configs for each in config.findings),
        "seconds": seconds,
        "cpu": cpu,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "stored": sum(each.stat().st_size for each in folder.rglob("*") if each.name != "reserve"),
    }


def scrape_figures(folder, devices):
    """The daemon has the history of `scrape`, and is asked as soon as the sweep has finished."""
    schedules = [{"name": n, "cron": "0 0 1 1 *", "suites": ["quick"]} for n in scrape.SCHEDULES]
    with Store(folder) as store:
        scrape.seed(store)
        with in_process(store, SimulatedFleet(devices), schedules=schedules) as daemon:
            eventually(lambda: "samebits_device_peers{" in daemon.scrape())  # all is counted
            scrape.scrape(daemon.http)
            swept(daemon.address)
            began = time.process_time()
            seconds, series = scrape.scrape(daemon.http)
            return {"seconds": seconds, "cpu": time.process_time() - began, "series": series}


if __name__ == "__main__":
    collect_seldom()
    measure = scrape_figures if sys.argv[2:] else sweep_figures
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder), int(sys.argv[1]))))
