"""Times the scrapes of a large fleet with a long history: python -m tests.benchmarks.scrape"""

import gzip
import multiprocessing
import statistics
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from samebits import ConfigSummary, Kind, Severity, State, Status
from samebits_daemon.cli import collect_seldom
from samebits_daemon.store import Store
from tests.benchmarks.fleet import swept
from tests.benchmarks.simulated_fleet import SimulatedFleet
from tests.server.daemon import eventually, in_process
from tests.server.seed import add_results
from tests.store import examples

DEVICES, CASES, HISTORY = 1024, 25, 2000
CONFIGS = ("default", "deterministic", "tf32", "no_tf32")
SCHEDULES = ("hourly", "nightly", "weekly")
AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


def seed(store):
    """Each device has observations of three statuses, and findings of two severities."""
    devices = [
        examples.device(
            f"nvidia:{number:036}",
            node=f"node-{number // 8}",
            vendor="nvidia",
            model="NVIDIA H100 80GB HBM3",
            uuid=f"GPU-{number:036}",
            pci_address=f"0000:{number % 8:02x}:00.0",
            driver="580.65.06",
            peer_group="0123456789abcdef",
        )
        for number in range(DEVICES)
    ]
    statuses = {0: Status.REFUSED, 1: Status.UNSUPPORTED}
    observed = {
        case: [
            examples.observed(case, config=config, device=each.id, status=status)
            for config in CONFIGS
            for each in devices
        ]
        for number in range(CASES)
        for case, status in [(examples.case(f"op{number}"), statuses.get(number, Status.OK))]
    }
    findings = [
        examples.finding(f"{number} {each.id}", workload="op2", devices=(each.id,), new=True, **how)
        for number, how in enumerate([{}, {"kind": Kind.INACCURATE, "severity": Severity.INFO}] * 5)
        for each in devices
    ]
    now = datetime.now(UTC)
    configs = tuple(ConfigSummary(name=name) for name in CONFIGS)
    sweep = examples.sweep(state=State.COMPLETE, configs=configs, created_at=now, finished_at=now)
    for number in range(HISTORY):
        old = replace(sweep, id=f"old{number}", schedule=SCHEDULES[number % 3])
        store.sweeps.create_sweep(replace(old, finished_at=now - timedelta(hours=1)), examples.PLAN)
    for name in SCHEDULES:
        add_results(store, replace(sweep, id=name, schedule=name), devices, observed, findings)
        store.totals.save_counts(name)
    store.waivers.add_waiver(
        "a waiver makes findings dearer to count", now + timedelta(1), match=["op9"]
    )


def scrape(address):
    request = urllib.request.Request(f"http://{address}/metrics", headers=AS_PROMETHEUS)
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        body = response.read()
    seconds = time.perf_counter() - began
    return seconds, sum(line[:1] != b"#" for line in gzip.decompress(body).splitlines())


def say(name, scrapes):
    times = sorted(1000 * seconds for seconds, _ in scrapes)
    spread = f", {times[len(times) * 9 // 10]:.0f} ms at the ninth decile, {times[-1]:.0f} at most"
    print(
        f"{name}: {statistics.median(times):.0f} ms{spread * (len(times) > 1)},"
        f" of {len(times)}; {scrapes[0][1]:,} series"
    )


def main():
    collect_seldom()
    schedules = [{"name": name, "cron": "0 0 1 1 *", "suites": ["quick"]} for name in SCHEDULES]
    with (
        tempfile.TemporaryDirectory() as folder,
        Store(Path(folder)) as store,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as prometheus,
    ):
        seed(store)
        with in_process(store, SimulatedFleet(DEVICES), schedules=schedules) as daemon:

            def scraped(pause=0.0):
                time.sleep(pause)
                return prometheus.submit(scrape, daemon.http).result()

            print(f"{DEVICES} simulated devices, {HISTORY} old sweeps, {len(SCHEDULES)} schedules")
            prometheus.submit(int).result()
            say("the first after a start", [scraped()])
            eventually(lambda: "samebits_device_peers{" in daemon.scrape())  # all is counted
            say("idle", [scraped(0.1) for _ in range(20)])
            during = []
            with ThreadPoolExecutor(1) as client:
                sweep = client.submit(swept, daemon.address)
                while not sweep.done():
                    during.append(scraped(1))
            sweep.result()
            say("during a sweep of 2,048,000 observations", during[:-1])


if __name__ == "__main__":
    main()
