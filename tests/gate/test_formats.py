"""The contracts of Nagios, node-problem-detector and node_exporter."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from samebits_daemon.cli import main
from samebits_daemon.gate.verdicts import DeviceVerdict, NodeVerdict, Verdict
from samebits_daemon.report.gate import exit_status, metrics_text, verdict_text
from tests.docs.manual import DOCS
from tests.gate.scripted import card
from tests.server.prometheus import promtool


def node(*verdicts, reason="did so", **facts):
    devices = (DeviceVerdict(card(n, **facts), Verdict(v), reason) for n, v in enumerate(verdicts))
    return NodeVerdict(tuple(devices))


@pytest.mark.parametrize(
    ("form", "statuses"), [("text", [0, 1, 3]), ("nagios", [0, 2, 3]), ("npd", [0, 1, 2])]
)
def test_the_exit_statuses(form, statuses):
    assert [exit_status(node(v), form) for v in ("healthy", "faulty", "unknown")] == statuses


def test_the_first_line_names_every_faulty_device_and_no_other():
    first, *others = verdict_text(node("faulty", "unknown", "faulty"), "text").splitlines()
    assert [card(n).id in first for n in range(3)] == [True, False, True]
    assert [line.split()[0] for line in others] == ["faulty", "unknown", "faulty"]


@given(st.text(max_size=200))
def test_no_reason_breaks_a_one_line_format(reason):
    faulty = node("healthy", "faulty", reason=reason)
    (line,) = verdict_text(faulty, "npd").splitlines()
    assert len(line.encode()) <= 80
    assert line.startswith(f"faulty: {card(1).id} (cuda:1)")
    (line,) = verdict_text(faulty, "nagios").splitlines()
    figures = "healthy=1 unknown=0 faulty=1 time=0.0s"
    assert re.fullmatch(rf"SAMEBITS CRITICAL - {card(1).id}[^|]* \| {figures}", line)


def test_the_metrics_keep_any_model_name_and_are_documented():
    model = 'A "card" \\ with\ntwo lines'
    text = metrics_text(node("healthy", "faulty", model=model))
    families = {each.name: each.samples for each in text_string_to_metric_families(text)}
    assert [s.labels for s in families["samebits_gate_verdict"] if s.value] == [
        {"verdict": "faulty"}
    ]
    assert [s.labels for s in families["samebits_gate_device_verdict"] if s.value] == [
        {"device": card(0).id, "model": model, "verdict": "healthy"},
        {"device": card(1).id, "model": model, "verdict": "faulty"},
    ]
    manual = (DOCS / "reference/gate.md").read_text()
    assert set(families) == set(re.findall(r"samebits_gate_\w+", manual))
    promtool("check", "metrics", input=text)


@pytest.mark.parametrize(
    ("arguments", "status", "printed"),
    [
        ("golden --budget soon --format nagios", 3, "SAMEBITS UNKNOWN - Invalid value"),
        ("--format=npd", 2, "unknown: Missing argument"),
        ("golden --budget 0", 2, ""),
    ],
)
def test_bad_usage_is_never_taken_for_a_fault(capsys, arguments, status, printed):
    assert main(["gate", "check", *arguments.split()]) == status
    assert capsys.readouterr().out.startswith(printed)
