"""However observations arrive, and whichever of them agree, each is read back as it was given."""

import itertools
from collections import Counter

import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from samebits import Check, Status
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.outcomes import in_blocks
from samebits_daemon.store import schema
from samebits_daemon.store.repositories import block_writer, evidence
from tests.store.examples import PLAN, case, digest, observed, sweep

CASES = [case(sample=number) for number in range(4)]
RUNS = [Runs(count=3, digests=(digest(n % 2),), soaked=n // 2) for n in range(4)]
OBSERVED = st.builds(
    observed,
    st.sampled_from(CASES),
    check=st.sampled_from([Check.FORWARD, Check.BACKWARD]),
    config=st.sampled_from(["default", "mixed"]),
    device=st.sampled_from("abc"),
    status=st.sampled_from([Status.OK, Status.OK, Status.CRASHED]),
    seconds=st.floats(0, 9),
    runs=st.sampled_from(RUNS),
)


def begin(store, id="s1"):
    store.sweeps.create_sweep(sweep(id), PLAN)
    store.cases.set_cases(id, CASES)


def rows(store, table):
    with store._database.reading() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_the_newest_copy_of_each_observation_is_read_back(store, monkeypatch):
    monkeypatch.setattr(block_writer, "_MOST_REMEMBERED", 8)
    monkeypatch.setattr(evidence, "_OBSERVATIONS_A_PASS", 12)
    ids = map(str, itertools.count())

    @settings(max_examples=20, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.lists(OBSERVED, min_size=8, max_size=20), min_size=2, max_size=3))
    def holds(writes):
        begin(store, id := f"sweep {next(ids)}.")
        for each in writes:
            store.evidence.add_observations(id, each)
        newest = {(o.case, o.check, o.config, o.device): o for each in writes for o in each}
        read = [o for _, own in store.evidence.observations_by_case(id) for o in own]
        assert Counter(read) == Counter(newest.values())
        assert Counter(
            (o.device, o.config, o.check, o.status, o.digests, o.seconds)
            for o in store.observations.list_observations(id)
        ) == Counter(
            (o.device, o.config, o.check, o.status, o.runs.digests, o.seconds) for o in read
        )
        counts = store.totals.count_by_device(id).observations
        assert counts == Counter((o.device, o.status) for o in read)

    holds()


def test_agreeing_lanes_share_their_outcomes_however_their_blocks_are_cut(store):
    begin(store)
    for cut in range(len(CASES)):
        for some in (CASES[:cut], CASES[cut:]):
            store.evidence.add_blocks("s1", in_blocks(observed(c, device=str(cut)) for c in some))
    assert rows(store, schema.outcomes) == len(CASES)
    assert len(list(store.observations.list_observations("s1"))) == len(CASES) ** 2
    store.sweeps.discard_sweep("s1")
    assert rows(store, schema.outcomes) == rows(store, schema.blocks) == 0


def test_a_long_soak_does_not_grow_the_store(store):
    begin(store)
    for count in range(1, 9):
        runs = Runs(count=count + 3, soaked=count)
        for device in "ab":
            store.evidence.add_observations(
                "s1", [observed(c, device=device, runs=runs) for c in CASES]
            )
        assert (rows(store, schema.outcomes), rows(store, schema.blocks)) == (2 * len(CASES), 2)
