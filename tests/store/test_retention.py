from datetime import timedelta

import pytest

from samebits import Check, Coverage, State, SweepRequest
from samebits_daemon.model.cases import WorkloadInfo
from samebits_daemon.model.evidence import DISTANCE_METHOD, Measured, Reference, Runs, Variant
from samebits_daemon.store.repositories.retention import Retention
from tests.store.examples import NOON, PLAN, case, device, finding, observed, sweep

KIB = 1 / 2**20  # in GiB

MEASURED = Measured((), DISTANCE_METHOD)


def add(store, id, days_ago, state=State.COMPLETE, **fields):
    """A sweep of a case of its own. Returns its tensors, of 1 KiB each."""
    parts = ("inputs", "first", "farthest", "canonical", "form", "plain", "reference")
    made = {part: store.tensors.put(f"{id} {part}".encode().ljust(1024)) for part in parts}
    own = case(id, inputs=made["inputs"])
    ended = NOON - timedelta(days=days_ago) if state.finished else None
    fields["coverage"] = Coverage(ok=1)
    store.sweeps.create_sweep(sweep(id, state, finished_at=ended, **fields), PLAN)
    store.cases.put_workloads(id, [WorkloadInfo(name=id)])
    store.cases.put_frozen(id, {(id, ""): [own]})
    store.cases.set_cases(id, [own])
    store.sweeps.set_devices(id, [device()])
    both = (made["first"], made["farthest"])
    form = Variant(name="row", results=(made["form"],), plain=made["plain"])
    runs = Runs(count=6, digests=both, kept=both, canonical=made["canonical"], variants=(form,))
    store.evidence.add_observations(id, [observed(own, runs=runs, error_units=1.0)])
    store.findings.put_findings(id, [finding()])
    truth = Reference(case=own.id, check=Check.FORWARD, device="a/cpu", digest=made["reference"])
    store.measures.put_references("cpu", [truth])
    store.measures.put_distances({(made["first"], made["reference"]): MEASURED})
    return made


def prune(store, **bounds):
    return store.retention.prune(Retention(**bounds), now=NOON.timestamp())


def left(store):
    return {one.id for one in store.sweeps.list_sweeps()}


def stored_tensors(store, made):
    return {part for part, digest in made.items() if digest in store.tensors}


def test_an_old_sweep_goes_with_all_that_only_it_used(store):
    old, recent = add(store, "old", 100), add(store, "recent", 10)
    add(store, "newest", 1)
    assert prune(store) == "deleted 1 sweep and 7 tensors (0.0 MiB)"
    assert left(store) == {"recent", "newest"}
    assert (stored_tensors(store, old), stored_tensors(store, recent)) == (set(), set(recent))
    assert (store.cases.get_frozen("old"), store.cases.get_workloads("old")) == ({}, None)
    assert store.cases.get_frozen("recent")
    references = store.measures.get_references("cpu", [case("old").id, case("recent").id])
    assert list(references) == [(case("recent").id, Check.FORWARD)]
    assert store.measures.get_distances([old["first"]]) == {}
    assert store.measures.get_distances([recent["first"]]) == {
        (recent["first"], recent["reference"]): MEASURED
    }
    assert prune(store) == ""


def test_each_schedule_keeps_its_own_number(store):
    add(store, "weekly", 9, schedule="weekly")
    for age in (4, 3, 2, 1):
        add(store, f"hourly{age}", age, schedule="hourly")
    prune(store, keep_sweeps=2)
    assert left(store) == {"weekly", "hourly1", "hourly2"}


def test_what_is_needed_stays_whatever_the_bounds(store):
    needed = [
        add(store, "pinned", 900),
        add(store, "awaited", 800),
        add(store, "complete", 600),
        add(store, "partial", 500, State.PARTIAL),
        add(store, "failed", 400, State.FAILED),
        add(store, "queued", 0, State.QUEUED, request=SweepRequest(cases_from="awaited")),
    ]
    add(store, "spare", 700)
    store.baselines.pin_baseline("pinned")
    said = prune(store, keep_days=1, keep_sweeps=1, max_tensor_gib=KIB)
    assert left(store) == {"pinned", "awaited", "complete", "partial", "failed", "queued"}
    assert all(stored_tensors(store, made) == set(made) for made in needed)
    assert "over max_tensor_gib, and are kept" in said

    store.baselines.unpin_baseline("adhoc")
    prune(store)
    assert "pinned" not in left(store)


@pytest.mark.parametrize(
    ("room", "second", "third"), [(21, 7, 7), (20, 7, 1), (9, 1, 1), (8, 1, 0)]
)
def test_past_the_bound_the_oldest_results_go_first_and_inputs_last(store, room, second, third):
    made = [add(store, f"s{age}", age) for age in (3, 2, 1)]
    prune(store, max_tensor_gib=room * KIB)
    assert [len(stored_tensors(store, each)) for each in made] == [third, second, 7]
    assert sum(store.tensors.sizes().values()) <= room * 1024
    assert len(store.get_report("s3").findings) == 1


def test_nothing_is_deleted_under_another_process(store):
    fresh = store.tensors.put(b"frozen, and not yet in any sweep")
    with store.tensors.in_use():
        assert "another process" in prune(store)
    assert fresh in store.tensors
    prune(store)
    assert fresh not in store.tensors


def test_a_waiver_is_forgotten_long_after_it_expires(store):
    waiver = store.waivers.add_waiver("known", NOON + timedelta(days=36_500), match=["a"])
    expiry = waiver.expires_at.timestamp()
    store.retention.prune(Retention(keep_days=1), now=expiry + 3600)
    assert store.waivers.list_waivers() == [waiver]
    store.retention.prune(Retention(keep_days=1), now=expiry + 2 * 86_400)
    assert store.waivers.list_waivers() == []
