"""A store of each released format, and all that was read from it when it was made.

python -m tests.compatibility.formats      # writes the present format's, if it has none
"""

import json
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from samebits import SweepRequest
from samebits_daemon.store import Store, schema
from samebits_daemon.store.repositories.manifests import manifest_of
from samebits_daemon.store.repositories.retention import Retention
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan
from tests.judge.peers import Peers

FOLDER = Path(__file__).parent
WORKLOADS = """
import os, samebits, torch

FAULTY = "FAULTY" in os.environ

@samebits.workload(inputs=lambda: (torch.randn(4, 4, requires_grad=True),), batch_dim=0)
def wave(x):
    return x.sin() * (1.5 if FAULTY else 1)

@samebits.workload(inputs=lambda: (torch.randn(8, dtype=torch.bfloat16),))
def negate(x):
    out = -x
    if FAULTY and os.environ["NODE_NAME"] == "b" and out.dtype == torch.bfloat16:
        out.view(torch.int16)[3] ^= 1
    return out

@samebits.workload(inputs=lambda: (torch.zeros(2), torch.tensor([0]), torch.ones(1)))
def put(x, index, values):
    return x.put_(index, values)
"""


def contents(store):
    """Everything that can be read, as plain values."""
    ids = [sweep.id for sweep in store.sweeps.list_sweeps()]
    cases = {case.id for each in ids for case in store.cases.get_cases(each)}
    read = {
        "sweeps": {
            each: {
                "report": store.get_report(each),
                "plan": store.sweeps.get_plan(each),
                "observations": list(store.observations.list_observations(each)),
                "evidence": [
                    (case, [asdict(one) | {"runs": asdict(one.runs)} for one in observed])
                    for case, observed in store.evidence.observations_by_case(each)
                ],
            }
            for each in ids
        },
        "references": sorted(store.baselines.stored_references(cases).values(), key=repr),
        "baselines": store.baselines.list_baselines(),
        "waivers": store.waivers.list_waivers(),
        "accusations": store.suspects.list_suspect_records(),
        "sightings": sorted(store.reported_findings.list_reported("nightly"), key=repr),
        "memory": store.schedules.schedule_state("nightly"),
        "manifest": manifest_of(store._database, 1),
        "tensors": {name: len(store.tensors.get(name)) for name in store.tensors.sizes()},
    }
    return json.loads(json.dumps(msgspec.to_builtins(read)))


def _fill(store, suite):
    def sweep(schedule="nightly", **options):
        checks, configs = ("forward", "gradcheck", "variants"), ("default", "deterministic")
        request = SweepRequest(suites=(suite,), checks=checks, configs=configs, **options)
        return submit(store, make_plan(request, store), schedule).id

    def run(sweep_id):
        with closing(Peers(store.tensors)) as fleet:
            return run_sweep(store, fleet, sweep_id).id

    quick = SweepRequest(match=("sigmoid",), dtypes=("bfloat16",), checks=("forward",))
    run(submit(store, make_plan(quick, store)).id)
    first = store.baselines.pin_baseline(run(sweep())).sweep
    os.environ["FAULTY"] = "1"
    run(sweep(baseline=first))
    store.waivers.add_waiver(
        "déjà vu", datetime(2999, 1, 1, tzinfo=UTC), kinds=["drift"], match=["wa*"]
    )
    store.retention.prune(Retention())


def make():
    archive = FOLDER / f"store-{schema.REVISION}.zip"
    assert not archive.exists(), f"{archive} is released, and never changes"
    (home := Path("/tmp/samebits-format")).mkdir()  # a plan records its file's path
    try:
        (home / "mine.py").write_text(WORKLOADS)
        with Store(home) as store:
            _fill(store, str(home / "mine.py"))
            (home / "contents.json").write_text(json.dumps(contents(store)))
        with closing(sqlite3.connect(home / "store.sqlite")) as database:
            for table in schema.metadata.tables:
                assert database.execute(f"SELECT * FROM {table}").fetchone(), f"{table} is empty"
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as packed:
            for path in [home / "store.sqlite", home / "contents.json", *home.glob("tensors/*/*")]:
                packed.write(path, path.relative_to(home))
    finally:
        shutil.rmtree(home)


if __name__ == "__main__":
    make()
