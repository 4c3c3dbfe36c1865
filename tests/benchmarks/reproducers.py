"""Writes a script for every workload of a built-in suite, and runs them with only torch.

    python -m tests.benchmarks.reproducers SUITE [EVERY_NTH]

Each script must give the bits that a runner does. It takes a workload's last sample, and its
gradients if it has any.
"""

import statistics
import sys
import tempfile
import warnings
from pathlib import Path

from samebits import Check
from samebits_daemon.runner.failures import classify
from samebits_daemon.sweep.sources import built_in_suite
from tests.repro.bare import Bare
from tests.repro.desk import Desk


def main(suite, every=1):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        (scripts := Path(scratch, "scripts")).mkdir()
        desk, folders, unfit = Desk(built_in_suite(suite), scripts), {}, 0
        for name in list(desk.workloads)[:: int(every)]:
            try:
                subject = desk.subject(desk.cases(name)[-1], Check.FORWARD)
                check = Check.BACKWARD if subject.case.traits.differentiable else Check.FORWARD
                desk.subject(subject.case, check).evaluate(check)
            except Exception:
                unfit += 1
                continue
            try:
                folders[name] = desk.against_the_runner(name, check, sample=-1)
            except Exception as error:
                print(f"{name}: not written: {classify(error)[1]}")
        statuses = Bare(Path(scratch, "bare")).statuses({n: (f, {}) for n, f in folders.items()})
        for name, (status, said) in statuses.items():
            if status:
                print(f"{name}: status {status}: {said.strip().splitlines()[-2:]}")
        lines = [len((each / "repro.py").read_text().splitlines()) for each in folders.values()]
        same = sum(not status for status, _ in statuses.values())
        print(f"{same} of {len(folders)} scripts gave the runner's bits; {unfit} cannot run here")
        print(f"lines: median {statistics.median(lines):g}, most {max(lines)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
