import re
from pathlib import Path

import pytest
import yaml

from samebits_daemon.server.metrics.gauges import Gauges
from samebits_daemon.server.ray_watch import RayWatch
from tests.server.prometheus import SCRAPE_CONFIG, SHIPPED, promtool

HERE, ROOT = Path(__file__).parent, SHIPPED.parents[1]


def rules(name):
    groups = yaml.safe_load((SHIPPED / name).read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


ALERTS = {rule["alert"]: rule for rule in rules("alerts.yml")}


def test_promtool_accepts_the_config_and_its_rules():
    status, said = promtool("check", "config", "--lint-fatal", SCRAPE_CONFIG)
    assert status == 0, said
    assert "2 rule files found" in said


@pytest.mark.parametrize("cases", ["alert_cases.yml", "join_cases.yml"])
def test_the_rules_pass_their_cases(cases):
    status, said = promtool("test", "rules", HERE / cases)
    assert status == 0, said


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    tests = yaml.safe_load((HERE / "alert_cases.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    outcomes = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert outcomes == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_each_alert_leads_to_its_entry_in_the_runbook():
    runbook = (ROOT / "docs/guides/alerts.md").read_text()
    assert re.findall(r"^## (Samebits\w+)$", runbook, re.MULTILINE) == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/guides/alerts.md#{name.lower()}"
        assert f"[{name}](#{name.lower()}) | {rule['labels']['severity']} |" in runbook


def test_the_rules_read_only_metrics_that_exist():
    """The cases invent their series, so they would outlive a metric that was renamed."""
    recorded = rules("rules.yml")
    known = {family.name for family in Gauges().families.values()}
    known |= {rule["record"] for rule in recorded} | {"samebits_settings_reload_successful"}
    known |= {family.name for family in RayWatch(ray=None).collect()}
    expressions = " ".join(rule["expr"] for rule in [*recorded, *ALERTS.values()])
    used = set(re.findall(r"[\w:]*samebits_[\w:]+", expressions))
    assert used
    assert used <= known
