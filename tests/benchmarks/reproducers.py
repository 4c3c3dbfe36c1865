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
from samebits_daemon.sweep.planning.sources import built_in_suite
from samebits_daemon.torch_core.failures import classify
from tests.inquiry.repro.script_writer import ScriptWriter
from tests.inquiry.repro.torch_only_python import TorchOnlyPython


def main(suite, every=1):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        (scripts := Path(scratch, "scripts")).mkdir()
        writer, folders, unfit = ScriptWriter(built_in_suite(suite), scripts), {}, 0
        for name in list(writer.workloads)[:: int(every)]:
            try:
                prepared = writer.prepared(writer.cases(name)[-1], Check.FORWARD)
                check = Check.BACKWARD if prepared.case.traits.differentiable else Check.FORWARD
                writer.prepared(prepared.case, check).evaluate(check)
            except Exception:
                unfit += 1
                continue
            try:
                folders[name] = writer.against_the_runner(name, check, sample=-1)
            except Exception as error:
                print(f"{name}: not written: {classify(error)[1]}")
        statuses = TorchOnlyPython(Path(scratch, "bare")).statuses(
            {n: (f, {}) for n, f in folders.items()}
        )
        for name, (status, said) in statuses.items():
            if status:
                print(f"{name}: status {status}: {said.strip().splitlines()[-2:]}")
        lines = [len((each / "repro.py").read_text().splitlines()) for each in folders.values()]
        same = sum(not status for status, _ in statuses.values())
        print(f"{same} of {len(folders)} scripts gave the runner's bits; {unfit} cannot run here")
        print(f"lines: median {statistics.median(lines):g}, most {max(lines)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
