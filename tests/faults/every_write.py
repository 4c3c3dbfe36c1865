"""Kills one sweep at each of its transactions in turn, and resumes it.

`python -m tests.faults.every_write FOLDER` prints each outcome as a line of JSON. The last is that
of a sweep which was not killed.
"""

import itertools
import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from samebits import SweepRequest
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import RESUMED, run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan
from tests.faults.accounting import accounted, recorded
from tests.judge.scripted_peers import BIT
from tests.store.test_suspects import Scripted

# Since the baseline, one suspect has recovered and another has appeared.
BEFORE, NOW = {("c", "w0"): [BIT]}, {("b", "w1"): [BIT]}


def die_at(number, home, sweep_id):
    """Whether it came to that many commits."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    commits = itertools.count()

    def kill(_):
        if next(commits) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    with Store(home) as store:
        sa.event.listen(sa.Engine, "commit", kill)
        run_sweep(store, Scripted(store, NOW), sweep_id)
    os._exit(0)


def outcome(store, sweep_id):
    phase, earlier = store.sweeps.get_sweep(sweep_id).phase, recorded(store, sweep_id)
    sweep = run_sweep(store, Scripted(store, NOW), sweep_id)
    accounted(store, sweep_id, earlier)
    report = store.get_report(sweep_id)
    return {
        "phase": phase,
        "state": sweep.state,
        "findings": [(f.kind, f.workload, f.devices, f.new, f.message) for f in report.findings],
        "notes": [note for note in sweep.notes if note != RESUMED],
        "summary": repr((sweep.problems, sweep.coverage, sweep.configs, report.diff)),
        "suspects": [
            (each.device, each.finding.workload) for each in store.suspects.list_suspects()
        ],
        "remembered": sorted(map(repr, store.reported_findings.list_reported("adhoc"))),
    }


def main(folder):
    with Store(folder / "first") as store:
        baseline = Scripted(store, BEFORE).sweep(processes=1).sweep.id
        plan = make_plan(SweepRequest(baseline=baseline, processes=1), store)
        sweep_id = submit(store, replace(plan, resumable=True)).id
    for number in itertools.count():
        home = Path(shutil.copytree(folder / "first", folder / str(number)))
        killed = die_at(number, home, sweep_id)
        with Store(home) as store:
            print(json.dumps(outcome(store, sweep_id)), flush=True)
        shutil.rmtree(home)
        if not killed:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
