import json
import math

from samebits_daemon.report.json import report_document
from tests.report.reports import gap, report
from tests.store.examples import finding


def test_the_documented_fields():
    document = json.loads(report_document(report([finding(runs=6, max_abs=9.1e-4)], [gap()])))
    assert list(document) == [
        "format",
        "sweep",
        "devices",
        "coverage",
        "configs",
        "gaps",
        "findings",
    ]
    assert document["format"] == 1
    expected = {
        "sweep": {
            "id": "3f9a1c27",
            "state": "complete",
            "started_at": "2026-01-02T12:00:00.123456Z",
        },
        "devices": {"id": "a/cpu", "node": "a", "vendor": "cpu", "torch": "2.13.0+cpu"},
        "coverage": {"workloads": 34, "planned": 201, "ok": 200, "crashed": 1, "lost": 0},
        "configs": {"name": "default", "flags": {}},
        "gaps": {"status": "crashed", "workload": "matmul", "device": "a/cpu", "reason": "SIGSEGV"},
        "findings": {"kind": "nondeterministic", "devices": ["a/cpu"], "max_abs": 9.1e-4},
    }
    for name, fields in expected.items():
        record = document[name][0] if isinstance(document[name], list) else document[name]
        assert {field: record[field] for field in fields} == fields


def test_it_is_strict_ascii_json_whatever_it_holds():
    odd = finding(max_abs=math.inf, error_units=math.nan, nondet_tol=-math.inf, message="é\x9b\0")
    text = report_document(report([odd]))
    (written,) = json.loads(text)["findings"]
    numbers = [written[name] for name in ("max_abs", "error_units", "nondet_tol")]
    assert numbers == ["Infinity", "NaN", "-Infinity"]
    assert written["message"] == odd.message
    assert text.isascii()
