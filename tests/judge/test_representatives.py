import math
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from samebits import Device, Status
from samebits_daemon.judge import verdict
from samebits_daemon.judge.assessment import assess
from samebits_daemon.model.cases import Traits
from samebits_daemon.model.evidence import Runs
from tests.judge.evidence_builder import EvidenceBuilder

CONFIGS = ("default", "deterministic")
DEVICES = {
    name: Device(id=name, node=name, vendor="nvidia", model="", torch="2", peer_group=name[0])
    for name in ("a1", "a2", "a3", "b1", "b2")
}
UNITS = st.sampled_from([(0,)] * 12 + [(1,), (4,), (9000,), (0, 1)])
OF_GROUPS = st.fixed_dictionaries({(g, c): UNITS for g in "ab" for c in CONFIGS})
LANES = st.tuples(st.sampled_from(list(DEVICES)), st.sampled_from(CONFIGS))


def test_judging_one_peer_for_all_changes_no_verdict():
    shortened = set()

    @settings(max_examples=300)
    @given(
        OF_GROUPS,
        st.dictionaries(LANES, UNITS, max_size=1),
        st.sets(LANES, max_size=3),
        st.booleans(),
        st.sampled_from([0.0, None]),
    )
    def holds(of_groups, strays, lost, random, floor):
        builder = EvidenceBuilder(
            *CONFIGS, devices=DEVICES, traits=Traits(random=random), floor=floor
        )
        for lane in ((device, config) for device in DEVICES for config in CONFIGS):
            units = strays.get(lane, of_groups[lane[0][0], lane[1]])
            observed = builder.observed(lane[0], *units, config=lane[1])
            gap = replace(observed, status=Status.LOST, runs=Runs())
            builder.observations.append(gap if lane in lost else observed)
        outcomes = []
        for least in (math.inf, 0):
            evidence = builder.evidence()
            with (
                mock.patch.object(verdict, "_WORTH_REPRESENTING", least),
                mock.patch.object(verdict, "_in_full", wraps=verdict._in_full) as in_full,
            ):
                outcomes.append(assess(evidence, verdict.judge))
        assert outcomes[0] == outcomes[1]
        shortened.add(in_full.call_args.args[0].observations is not evidence.observations)

    holds()
    assert shortened == {True, False}
