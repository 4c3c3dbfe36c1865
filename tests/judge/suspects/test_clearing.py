"""When a suspect is cleared."""

import pytest
from msgspec import structs

from samebits import Status
from tests.judge.faults import TWO, faulty, flaky, rating
from tests.judge.scripted_peers import ScriptedPeers, always, sound


@pytest.mark.parametrize(
    ("scripts", "cleared"),
    [
        ({**TWO, "p3": sound}, True),
        ({"p3": sound}, True),  # the bits that its peers gave
        ({"p1": always(7), "p3": always(7)}, True),  # all have been upgraded
        (
            {"p1": faulty, "p3": faulty},
            True,
        ),  # so much so that a peer that disagreed now gives its bits
        ({"p3": always(7)}, False),
        ({"p3": faulty}, False),
        ({"p3": faulty, "p9": faulty}, False),
        ({"p1": always(7), "p3": always(8)}, False),
        ({"p1": flaky, "p3": flaky}, False),
        ({"q1": always(7), "p3": always(7)}, False),
        (TWO, False),
    ],
)
def test_a_suspect_is_cleared_only_on_agreement(scripts, cleared):
    suspect_records = rating(ScriptedPeers(**TWO, p3=faulty))
    assert (
        bool(ScriptedPeers(**scripts).verdict(suspect_records=suspect_records).cleared) == cleared
    )


def test_a_gap_or_another_config_clears_nothing():
    suspect_records = rating(ScriptedPeers(**TWO, p3=faulty))
    assert (
        not ScriptedPeers("threads=1", **TWO, p3=sound)
        .verdict(suspect_records=suspect_records)
        .cleared
    )
    scripted = ScriptedPeers(**TWO, p3=sound)
    scripted.observations[-1] = structs.replace(scripted.observations[-1], status=Status.TIMEOUT)
    assert not scripted.verdict(suspect_records=suspect_records).cleared


def test_two_suspects_do_not_clear_each_other():
    suspect_records = rating(ScriptedPeers(**TWO, p3=sound, p4=faulty, p5=faulty))
    assert (
        not ScriptedPeers(p4=always(7), p5=always(7))
        .verdict(suspect_records=suspect_records)
        .cleared
    )


def test_an_unsteady_device_is_not_cleared_by_a_lucky_sweep():
    def lucky(process, flags, runs):
        return (flaky if process > 1 else sound)(process, flags, runs)

    suspect_records = rating(ScriptedPeers(**TWO, p3=flaky))
    verdict = ScriptedPeers(**TWO, p3=lucky).verdict(suspect_records=suspect_records)
    assert not verdict.cleared
    assert [each.id for each in verdict.findings] == [suspect_records[0].suspect.finding.id]
    assert (
        not ScriptedPeers(**TWO, p3=sound)
        .verdict(suspect_records=suspect_records, reruns=None)
        .cleared
    )
    assert ScriptedPeers(**TWO, p3=sound).verdict(suspect_records=suspect_records).cleared
