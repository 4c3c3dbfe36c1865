"""Simulated devices through the real daemon, beside the last release:

python -m tests.benchmarks.fleet [DEVICES ...]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from samebits import Client
from tests.benchmarks import released
from tests.benchmarks.simulated_fleet import REQUEST
from tests.benchmarks.timing import ROUNDS

SIZES, SCRAPED = (102, 1024, 10_000), 1024
LONGEST_SECONDS = 420


def swept(address):
    with Client(address) as client:
        *_, sweep = client.watch_sweep(client.start_sweep("quick", **REQUEST).id)
    assert (sweep.state, sweep.coverage.ok) == ("complete", sweep.coverage.planned), sweep.error
    return sweep


def measure(source, *arguments):
    """The figures of `fleet_sweep`, or why there are none."""
    command = [sys.executable, "-P", Path(__file__).with_name("fleet_sweep.py"), *arguments]
    path = os.pathsep.join([released.importing_from(source)["PYTHONPATH"], str(source)])
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": folder}
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=LONGEST_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"not finished after {LONGEST_SECONDS} s"
    if done.returncode:
        return f"failed with status {done.returncode}: {done.stderr.strip()[-200:]}"
    return json.loads(done.stdout)


def beside(title, words, *arguments, rounds=ROUNDS):
    """Print the medians of both versions, which take turns. Return today's time."""
    sources = {released.RELEASE: released.checkout(), "now": released.ROOT}
    turns = [[measure(each, *arguments) for each in sources.values()] for _ in range(rounds)]
    print(title)
    for name, own in zip(sources, zip(*turns, strict=True), strict=True):
        if failure := next((each for each in own if isinstance(each, str)), ""):
            print(f"  {name}: {failure}")
        else:
            figures = {key: statistics.median(each[key] for each in own) for key in own[0]}
            print(f"  {name}: {words(**figures)}")
    if failure:
        sys.exit(1)
    return figures["seconds"]


def of_a_sweep(observations, findings, seconds, cpu, memory, stored):
    return (
        f"{observations:,.0f} observations and {findings:,.0f} findings in {seconds:.1f} s"
        f" ({cpu:.1f} CPU-s) and {memory / 1e6:.0f} MB;"
        f" {stored / observations:.0f} bytes stored each"
    )


def of_a_scrape(seconds, cpu, series):
    return f"{seconds:.2f} s ({cpu:.2f} CPU-s) for {series:,.0f} series"


def main():
    earlier = None
    for devices in map(int, sys.argv[1:] or SIZES):
        rounds = ROUNDS if devices <= SCRAPED else 1
        seconds = beside(f"{devices:,} simulated devices", of_a_sweep, str(devices), rounds=rounds)
        if earlier:
            larger, longer = devices / earlier[0], seconds / earlier[1]
            print(f"  {larger:.1f} times the fleet: {longer:.1f} times the time")
        earlier = devices, seconds
        if devices == SCRAPED:
            beside("the first scrape after that sweep", of_a_scrape, str(devices), "scrape")


if __name__ == "__main__":
    main()
