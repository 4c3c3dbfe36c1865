"""The pytest plugin, which collects `@samebits.workload`s as tests.

pytest loads it in every project that has samebits installed. So it lives outside the `samebits`
package, and imports none of it until a test file has.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest

# By the marker's keyword: the option, its value's name, whether it repeats, and its help.
OPTIONS = {
    "configs": ("config", "NAME|FLAG=VALUE,...", True, "Run under this config."),
    "checks": ("check", "NAME", True, "Run this check. Default: forward, backward, gradcheck."),
    "dtypes": ("dtype", "NAME", True, "Convert the inputs to this dtype."),
    "devices": ("device", "GLOB", True, "Only devices whose id, node, vendor or model matches."),
    "repeats": ("repeats", "N", False, "Runs in each process."),
    "processes": ("processes", "N", False, "Fresh processes for each device and config."),
    "timeout_seconds": ("timeout", "SECONDS", False, "Time limit for each case, once started."),
    "share_gpus": ("share-gpus", "true|false", False, "Use cards that other processes use."),
    "fail_on": ("fail-on", "SEVERITY", False, "Fail on error (the default), warning or info."),
    "allow": ("allow", "STATUS", True, "Pass, and do not skip, on refused or unsupported."),
    "ray": ("ray", "ADDRESS", False, "Run on this Ray cluster."),
    "home": ("home", "FOLDER", False, "Record the sweeps in this store, and use its waivers."),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("samebits", "workloads as tests")
    for keyword, (option, value, repeats, text) in OPTIONS.items():
        name = f"samebits_{keyword}"
        action = "append" if repeats else "store"
        group.addoption(f"--samebits-{option}", dest=name, action=action, metavar=value, help=text)
        if repeats:
            parser.addini(name, text, type="args")
        else:
            parser.addini(name, text)


def pytest_configure(config: pytest.Config) -> None:
    marker = f"samebits({', '.join(OPTIONS)}): a workload, and any options that it sets for itself"
    config.addinivalue_line("markers", marker)


# The innermost wrapper, so that --last-failed sees these tests. Old style, to suit any pytest.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    report = (yield).get_result()
    declaring = sys.modules.get("samebits._workload")
    if declaring and declaring.declared and type(collector) is pytest.Module and report.passed:
        from pytest_samebits.items import with_workloads

        report.result = with_workloads(collector, report.result)
