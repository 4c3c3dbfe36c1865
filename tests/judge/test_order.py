from hypothesis import given, settings
from hypothesis import strategies as st

from tests.judge.scripted_peers import BIT, ScriptedPeers, always, in_processes, once, sound, unless

SCRIPTS = st.sampled_from(
    [sound, sound, always(BIT), always(9000), once, in_processes(0, 1), in_processes(0, 2, 4)]
)
SCRIPTS |= SCRIPTS.map(lambda script: unless(script, deterministic=True))
FLEETS = st.fixed_dictionaries(
    dict.fromkeys(("p1", "p2", "p3"), SCRIPTS), optional=dict.fromkeys(("p4", "q1", "q2"), SCRIPTS)
)


def test_the_order_of_arrival_changes_no_suspect_and_no_rerun():
    candidate = set()

    @settings(max_examples=60)
    @given(FLEETS, st.randoms())
    def holds(scripts, random):
        in_order, shuffled = (
            ScriptedPeers("default", "deterministic", **scripts) for _ in range(2)
        )
        random.shuffle(shuffled.observations)
        verdict, other = in_order.verdict(), shuffled.verdict()
        assert (other.findings, other.suspect_findings) == (
            verdict.findings,
            verdict.suspect_findings,
        )
        assert shuffled.reruns == in_order.reruns
        candidate.update(finding.persistence for finding, _ in verdict.suspect_findings)

    holds()
    assert candidate >= {"persistent", "transient"}  # or the fleets above prove nothing
