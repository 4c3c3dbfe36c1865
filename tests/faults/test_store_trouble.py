"""A full disk, a database that goes away, and stored tensors that rot."""

import errno
import json
import os
import signal
from contextlib import closing

import pytest

from samebits import Client, State, SweepRequest, UnavailableError
from samebits_daemon import messages as m
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.torch_core.failures import classify
from tests.faults.accounting import accounted, recorded
from tests.faults.daemons import TWO_CONFIGS, child, ended
from tests.faults.small_disk import small_disk
from tests.server.daemon import SAMEBITS, eventually
from tests.store.test_suspects import Scripted

WORKLOAD = """
import samebits, torch

@samebits.workload(inputs=lambda: (torch.arange({size}.0),))
def plus(x):
    return x + 1

@samebits.workload(inputs=lambda: (torch.ones({size}),))
def minus(x):
    return x - 1
"""


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "home") as disk:
        yield disk


def test_a_full_disk_fails_a_sweep_in_plain_words_and_the_daemon_goes_on(disk, tmp_path):
    with child(tmp_path, prefix=disk.prefix) as daemon, Client(daemon.address) as client:
        daemon.start()
        sweep = daemon.held_sweep(client)
        earlier = recorded(client, sweep.id)
        disk.fill()
        daemon.release()
        failed = ended(client, sweep)
        assert (failed.state, "its disk is full" in failed.error) == (State.FAILED, True)
        accounted(client, sweep.id, earlier)
        assert list(client.list_findings(sweep.id)) == []

        disk.fill()
        with pytest.raises(UnavailableError, match="its disk is full"):
            client.start_sweep()
        status, shown, _ = daemon.command("show", "--json")
        assert (status, json.loads(shown)["sweep"]["id"]) == (3, sweep.id)
        disk.free()
        assert client.sweep().exit_status() == 0

        assert daemon.end(signal.SIGTERM) == 0
        disk.fill()  # now there is no room even for the files that SQLite opens beside its own
        assert daemon.command("show")[0] == 0
    assert "Traceback" not in daemon.log.read_text()


def test_a_sweep_that_cannot_even_be_failed_goes_on_once_there_is_room(disk, tmp_path):
    with child(tmp_path, prefix=disk.prefix) as daemon, Client(daemon.address) as client:
        daemon.start()
        sweep = daemon.held_sweep(client)
        earlier = recorded(client, sweep.id)
        (disk.outside / "reserve").unlink()
        disk.fill()
        daemon.release()
        eventually(lambda: "waits for its store" in daemon.log.read_text())
        disk.free()
        assert ended(client, sweep).coverage.ok == 12
        accounted(client, sweep.id, earlier)


def test_a_run_whose_inputs_do_not_fit_says_so_and_leaves_no_half_file(disk, tmp_path):
    (tmp_path / "large.py").write_text(WORKLOAD.format(size=5_000_000))
    with child(tmp_path, prefix=disk.prefix) as place:
        run = place.spawn(*SAMEBITS, "run", tmp_path / "large.py", "--device=cpu", "--json")
        result = json.loads(run.communicate()[0])
    assert (run.returncode, result["sweep"]["state"], result["findings"]) == (3, "failed", [])
    assert result["sweep"]["error"].endswith("No space left on device")
    tensors = BlobStore(disk.outside / "tensors")
    sizes = tensors.sizes()  # the small file that lists the inputs may have fitted
    assert sum(sizes.values()) < 1000
    assert all(map(tensors.is_whole, sizes))


def test_a_sweep_outlasts_its_database(postgres, tmp_path):
    with (
        postgres.empty() as url,
        child(tmp_path, url=url) as daemon,
        Client(daemon.address, reconnect_seconds=600) as client,
    ):
        daemon.start()
        sweep, queued = daemon.held_sweep(client), client.start_sweep(**TWO_CONFIGS)
        earlier, watch = recorded(client, sweep.id), client.watch_sweep(sweep.id)
        next(watch)
        postgres.stop()
        try:
            eventually(lambda: "waits for its store" in daemon.log.read_text())
            with pytest.raises(UnavailableError, match="cannot use the store postgresql"):
                client.start_sweep()
            daemon.release()
        finally:
            postgres.start()
        assert list(watch)[-1].coverage.ok == ended(client, queued).coverage.ok == 12
        accounted(client, sweep.id, earlier)
        assert len(list(client.list_sweeps())) == 2
    assert "Traceback" not in daemon.log.read_text()


def damage(store, digest):
    (file,) = store.tensors.folder.rglob(digest)
    file.write_bytes(file.read_bytes()[:-20] + b"\x7f" * 20)


@pytest.mark.parametrize("which", ["result", "reference", "both"])
def test_a_damaged_result_or_reference_is_not_judged_and_is_made_again(tmp_path, which):
    class RightInFloat64(Scripted):
        def results(self, node, case, dtype="float32"):
            return super().results(node if dtype == "float32" else "", case, dtype)

    with Store(tmp_path) as store:
        fleet = RightInFloat64(store, {"a": [1e6]}, nodes="a", workloads=1)
        first = fleet.sweep()
        assert [(each.kind, each.new) for each in first.findings] == [("inaccurate", True)]
        (case,) = store.cases.get_cases(first.sweep.id)
        digests = {"result": fleet.results("a", case)[0]}
        digests["reference"] = store.baselines.stored_references([case.id]).popitem()[1].digest
        for name, digest in digests.items():
            if which in (name, "both"):
                damage(store, digest)
        with store._database.writing() as connection:  # or neither would be read again
            connection.exec_driver_sql("DELETE FROM distances")

        damaged = fleet.sweep()
        assert (damaged.findings, damaged.exit_status()) == ((), 3)
        assert "damaged in the store" in damaged.sweep.problems[0]
        healed = fleet.sweep()
        assert healed.sweep.problems == ()
        assert [(f.id, f.new) for f in healed.findings] == [(first.findings[0].id, False)]


def test_a_reference_that_met_a_full_disk_is_no_finding(tmp_path):
    class Cramped(Scripted):
        def start(self, job, *_):
            started = super().start(job)
            if isinstance(job.tasks[0], m.MakeReference):
                full = m.Result(*classify(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))))
                self.batches[int(started)] = m.Batch((full,) * len(job.tasks), {}, done=True)
            return started

    with Store(tmp_path) as store:
        report = Cramped(store).sweep()
    assert (report.findings, report.exit_status()) == ((), 3)
    assert "not fully judged: OSError: [Errno 28]" in report.sweep.problems[0]


def test_an_input_that_rots_in_mid_sweep_is_no_finding_and_is_frozen_again(tmp_path):
    class Remembering(LocalFleet):
        """As on a cluster, its node keeps inputs of its own. It is probed only once."""

        def discover(self):
            self.found = getattr(self, "found", None) or super().discover()
            return self.found

    def sweep(on_change=None):
        request = SweepRequest(
            suites=(str(tmp_path / "small.py"),),
            configs=("default",),
            devices=("cpu",),
            processes=1,
        )
        queued = submit(store, make_plan(request, store))
        return store.get_report(run_sweep(store, fleet, queued.id, on_change=on_change).id)

    def rot_before_the_reference(sweep):
        if sweep.phase == "judging" and not rotten:
            rotten.append(store.cases.get_cases(sweep.id)[0].inputs)
            whole.append(store.tensors.get(rotten[0]))
            damage(store, rotten[0])
            node.remove(rotten)

    (tmp_path / "small.py").write_text(WORKLOAD.format(size=64))
    rotten, whole, node = [], [], BlobStore(tmp_path / "node")
    with Store(tmp_path / "home") as store, closing(Remembering(node)) as fleet:
        damaged = sweep(rot_before_the_reference)
        assert (damaged.findings, damaged.exit_status()) == ((), 3)
        assert f"stored tensor {rotten[0]} is missing" in damaged.sweep.problems[0]

        store.tensors.put(whole[0])
        damage(store, rotten[0])  # now unnoticed so far
        node.put(whole[0])  # and a runner sees no need to send what its node has
        assert sweep().exit_status() == 0
        assert store.tensors.is_whole(rotten[0])
