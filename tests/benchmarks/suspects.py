"""How often a planted fault is named, and how often a sound device is accused.

    python -m tests.benchmarks.suspects [clean] [planted] [simulated]

`clean` and `planted` are real sweeps of three local node agents. `simulated` puts scripted races
before the judge alone, which reaches rates and numbers of trials that real runners cannot.
"""

import os
import random
import resource
import sys
import tempfile
from collections import Counter, defaultdict
from math import comb
from pathlib import Path

from samebits import Kind, Status
from tests.judge import scripted_peers
from tests.judge.peers import Peers
from tests.sweeping import sweep

WORKLOADS = Path(__file__).parent / "workloads"
TRIALS = 2000


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def run(suites, **request):
    """The sweep, and its panels: the ok observations of one check under one config, by family."""
    fleets, before = [], cpu_seconds()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"FAULTS": home, "OMP_WAIT_POLICY": "PASSIVE"}

        def fleet(tensors):
            fleets.append(Peers(tensors))
            return fleets[0]

        swept = sweep(Path(home), *(WORKLOADS / each for each in suites), fleet=fleet, **request)
    ran = swept.report.sweep
    assert (ran.state, ran.problems) == ("complete", ()), ran.problems or ran
    peer_comparisons = defaultdict(lambda: defaultdict(list))
    for each in swept.observations(status=Status.OK):
        peer_comparisons[family(each)][place(each)].append(each)
    print(
        f"{ran.coverage.cases:,} cases, {ran.coverage.ok:,} ok observations, "
        f"{fleets[0].jobs.total()} jobs, {cpu_seconds() - before:.0f} CPU-seconds"
    )
    return swept, peer_comparisons


def family(record):
    return record.workload.partition(" ")[0]


def place(record):
    return record.workload, record.dtype, record.check, record.config


def differed(comparison):
    return len({digest for each in comparison for digest in each.digests}) > 1


def print_sound(swept, peer_comparisons):
    print(f"{'sound workloads':<18}{'comparisons':>12}{'checks that differed':>22}{'accused':>9}")
    accused = Counter(map(family, swept.findings(kind=Kind.SUSPECT_DEVICE)))
    rows = {
        name: (
            sum(comb(len(comparison), 2) for comparison in own.values()),
            sum(map(differed, own.values())),
            accused[name],
        )
        for name, own in peer_comparisons.items()
    }
    rows["all"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    for name, (compared, different, blamed) in rows.items():
        print(f"{name:<18}{compared:>12,}{different:>22,}{blamed:>9}")
    for finding in swept.findings(kind=Kind.SUSPECT_DEVICE):
        if family(finding) in peer_comparisons:
            print(finding.message)


def clean():
    checks, configs = ("forward", "backward"), ("default", "deterministic")
    print_sound(*run(["steady.py", "racy.py"], checks=checks, configs=configs))


def planted():
    swept, peer_comparisons = run(
        ["faulty.py", "racy.py"], checks=("forward",), configs=("default",)
    )
    print(f"{'fault':<18}{'planted':>8}{'struck':>8}{'named':>7}{'others accused':>16}  called")
    for name in [name for name in peer_comparisons if "@" in name]:
        own, device = peer_comparisons.pop(name), "cpu:" + name.partition("@")[2]
        found = [f for f in swept.findings(kind=Kind.SUSPECT_DEVICE) if family(f) == name]
        called = Counter(f.persistence or "not rerun" for f in found if f.devices == (device,))
        print(
            f"{name:<18}{len(own):>8}{sum(map(differed, own.values())):>8}{called.total():>7}"
            f"{len(found) - called.total():>16}  {dict(called)}"
        )
    print_sound(swept, peer_comparisons)
    for finding in swept.findings(kind=Kind.NONDETERMINISTIC):
        if "@" in finding.workload:
            print("missed:", finding.message)


def simulated():
    print(f"{'race on all three':<22}{'processes':>10}{'sweeps':>8}{'differed':>10}{'accused':>9}")
    races = [(scripted_peers.per_run, rate, 2) for rate in (0.0002, 0.001, 0.01, 0.06, 0.5)]
    races += [(scripted_peers.per_process, rate, 2) for rate in (0.01, 0.1, 0.3, 0.5)]
    for race, rate, processes in [*races, (scripted_peers.per_process, 0.07, 1)]:
        script = race(rate, random.Random(0))
        different = accused = 0
        for _ in range(TRIALS):
            peers = scripted_peers.ScriptedPeers(
                processes=processes, p1=script, p2=script, p3=script
            )
            if len({d for each in peers.observations for d in each.runs.digests}) > 1:
                different += 1
                accused += bool(peers.suspects())
        name = f"{rate:.2%} {race.__name__.replace('_', ' ')}"
        print(f"{name:<22}{processes:>10}{TRIALS:>8,}{different:>10,}{accused:>9}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (clean, planted, simulated)}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}: ", end="\n" * (name == "simulated"), flush=True)
        parts[name]()
