"""Times the scrapes of a large fleet with a long history: python -m tests.benchmarks.scrape"""

import gzip
import random
import statistics
import tempfile
import time
import urllib.request
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from samebits import ConfigSummary, Kind, Severity, State, Status
from samebits_daemon.store import Store
from tests.server.daemon import eventually, in_process
from tests.server.seed import add_results
from tests.store import examples

DEVICES, CASES, HISTORY = 1024, 25, 2000
CONFIGS = ("default", "deterministic", "tf32", "no_tf32")
SCHEDULES = ("hourly", "nightly", "weekly")
AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


def seed(store):
    """Each device has observations of three statuses, and findings of two severities."""
    draw = random.Random(0)
    devices = [
        examples.device(
            f"nvidia:{name}",
            node=f"node-{number // 8}",
            vendor="nvidia",
            model="NVIDIA H100 80GB HBM3",
            uuid=name,
            pci_address=f"0000:{number % 8:02x}:00.0",
            driver="580.65.06",
            peer_group="0123456789abcdef",
        )
        for number in range(DEVICES)
        for name in [f"GPU-{uuid.UUID(int=draw.getrandbits(128))}"]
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
        store.create_sweep(replace(old, finished_at=now - timedelta(hours=1)), examples.PLAN)
    for name in SCHEDULES:
        add_results(store, replace(sweep, id=name, schedule=name), devices, observed, findings)
    store.add_waiver("a waiver makes findings dearer to count", now + timedelta(1), match=["op9"])


def scrape(daemon):
    request = urllib.request.Request(f"http://{daemon.http}/metrics", headers=AS_PROMETHEUS)
    wall, cpu = time.perf_counter(), time.process_time()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        body = response.read()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return wall, cpu, sum(line[:1] != b"#" for line in gzip.decompress(body).splitlines())


def main():
    schedules = [{"name": name, "cron": "0 0 1 1 *", "suites": ["quick"]} for name in SCHEDULES]
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        seed(store)
        with in_process(store, schedules=schedules) as daemon:
            first = scrape(daemon)
            eventually(lambda: "samebits_device_peers{" in daemon.scrape())  # all is counted
            later = [scrape(daemon) for _ in range(20)]
    each = DEVICES * CASES * len(CONFIGS)
    print(f"{DEVICES} devices, {HISTORY} old sweeps, 3 newest of {each} observations each")
    typical = [statistics.median(column) for column in zip(*later, strict=True)]
    for name, (wall, cpu, series) in {"first scrape": first, "median of 20 more": typical}.items():
        print(f"{name}: {wall * 1000:.0f} ms, {cpu * 1000:.0f} ms of CPU, {series:.0f} series")


if __name__ == "__main__":
    main()
