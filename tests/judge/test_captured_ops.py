"""The verdicts that differ for an op of a capture."""

from dataclasses import replace

import numpy as np
import pytest

from samebits_daemon.judge.evidence import FloorsByElement
from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.cases import CapturedCall
from samebits_daemon.model.evidence import LocalError, LocalTest
from tests.judge.evidence_builder import EPS, EvidenceBuilder


def captured(builder, **facts):
    builder.case = replace(builder.case, captured=CapturedCall(source="train.py:7", **facts))
    return builder


@pytest.mark.parametrize(
    ("terms", "units", "severity"),
    [(0, 1000, "error"), (100, 1000, "info"), (100, 3000, "error"), (2**62, np.nan, "error")],
)
def test_a_long_sum_excuses_only_a_bounded_error(terms, units, severity):
    (found,) = judge(captured(EvidenceBuilder(), terms=terms).saw("c1", units).evidence()).findings
    assert (found.kind, found.severity) == ("inaccurate", severity)
    assert found.message.startswith("w at train.py:7 (forward, float32) on c1")


def test_a_long_sum_does_not_excuse_one_bit_between_peers():
    builder = captured(EvidenceBuilder(), terms=10**6).saw("n1", 0).saw("n2", 1)
    assert [(f.kind, f.severity) for f in judge(builder.evidence()).findings] == [
        ("device_mismatch", "warning")
    ]


@pytest.mark.parametrize("size", [2**10, 2**22 + 1])
def test_a_large_result_needs_no_floors_and_can_still_fail(size):
    def evidence(units):
        builder = captured(EvidenceBuilder(truth=np.ones(size)))
        builder.reference = replace(builder.reference, elementwise=True)
        wrong = {"output": LocalError(test=LocalTest.ELEMENTS, units=1000)}
        builder.context = replace(builder.context, local=lambda *_: wrong)
        return builder.saw("c1", np.append(np.ones(size - 1), 1 + units * EPS)).evidence()

    judge(slight := evidence(10))
    assert (FloorsByElement(thorough=False) in slight.needs) == (size == 2**10)
    assert [each.severity for each in judge(evidence(1000)).findings] == ["error"]
