"""How long a diff of two fleet-sized sweeps takes: python -m tests.benchmarks.diff_speed

The sweeps are made from plain numbers. One case in twenty has other bits on every device.
"""

import tempfile
import time
from pathlib import Path

from samebits_daemon.store import Store
from samebits_daemon.sweep.baseline.service import diff_sweeps
from tests.sweep.baseline.stored import Archive, saw

DEVICES, CASES = 64, 2000


def main():
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        archive = Archive(store)
        same, other = archive.put(0), archive.put(1)

        def sweep(twentieth):
            return archive.sweep(
                *(
                    saw(same if case % 20 else twentieth, workload=f"w{case}", device=f"n{n}/cpu")
                    for case in range(CASES)
                    for n in range(DEVICES)
                )
            )

        before, after = sweep(same), sweep(other)
        started = time.process_time()
        diff = diff_sweeps(store, before, after)
        seconds = time.process_time() - started
    print(f"{diff.compared:,} compared, {len(diff.changed):,} drifted, in {seconds:.1f} CPU-s")


if __name__ == "__main__":
    main()
