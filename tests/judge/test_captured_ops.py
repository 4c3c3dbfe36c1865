"""The verdicts that differ for an op of a capture."""

from dataclasses import replace

import numpy as np
import pytest

from samebits_daemon.judge.verdict import judge
from samebits_daemon.model.cases import CapturedCall
from tests.judge.evidence_builder import EPS, EvidenceBuilder


def captured(builder, **facts):
    builder.case = replace(builder.case, captured=CapturedCall(source="train.py:7", **facts))
    return builder


@pytest.mark.parametrize(
    ("terms", "units", "severity"),
    [
        (0, 300, "error"),
        (100, 300, "info"),
        (100, 310, "error"),
        (10**6, 250_000, "info"),
        (10**6, 260_000, "error"),
        (2**62, 3 / EPS, "error"),
        (2**62, np.nan, "error"),
    ],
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
