"""When an accusation ends."""

import pytest
from msgspec import structs

from samebits import Status
from tests.judge.court import Court, always, sound
from tests.judge.faults import TWO, faulty, flaky, standing


@pytest.mark.parametrize(
    ("scripts", "cleared"),
    [
        ({**TWO, "p3": sound}, True),
        ({"p3": sound}, True),  # the bits that its peers gave
        ({"p1": always(7), "p3": always(7)}, True),  # all have been upgraded
        ({"p1": faulty, "p3": faulty}, True),  # so much so that an accuser gives its bits
        ({"p3": always(7)}, False),
        ({"p3": faulty}, False),
        ({"p3": faulty, "p9": faulty}, False),
        ({"p1": always(7), "p3": always(8)}, False),
        ({"p1": flaky, "p3": flaky}, False),
        ({"q1": always(7), "p3": always(7)}, False),
        (TWO, False),
    ],
)
def test_an_accusation_clears_only_on_agreement(scripts, cleared):
    accusations = standing(Court(**TWO, p3=faulty))
    assert bool(Court(**scripts).verdict(accusations=accusations).cleared) == cleared


def test_a_gap_or_another_config_clears_nothing():
    accusations = standing(Court(**TWO, p3=faulty))
    assert not Court("threads=1", **TWO, p3=sound).verdict(accusations=accusations).cleared
    court = Court(**TWO, p3=sound)
    court.observations[-1] = structs.replace(court.observations[-1], status=Status.TIMEOUT)
    assert not court.verdict(accusations=accusations).cleared


def test_two_suspects_do_not_clear_each_other():
    accusations = standing(Court(**TWO, p3=sound, p4=faulty, p5=faulty))
    assert not Court(p4=always(7), p5=always(7)).verdict(accusations=accusations).cleared


def test_an_unsteady_device_is_not_cleared_by_a_lucky_sweep():
    def lucky(process, flags, runs):
        return (flaky if process > 1 else sound)(process, flags, runs)

    accusations = standing(Court(**TWO, p3=flaky))
    verdict = Court(**TWO, p3=lucky).verdict(accusations=accusations)
    assert not verdict.cleared
    assert [each.id for each in verdict.findings] == [accusations[0].suspect.finding.id]
    assert not Court(**TWO, p3=sound).verdict(accusations=accusations, reruns=None).cleared
    assert Court(**TWO, p3=sound).verdict(accusations=accusations).cleared
