import json
import os
import subprocess
import sys

import pytest
import torch

from tests.known_cases import WORKLOADS

NEWER = os.environ.get("SAMEBITS_TEST_NEWER_PYTHON")


@pytest.mark.skipif(
    not NEWER or not torch.__version__.startswith("2.13"),
    reason="needs torch 2.13 here, and SAMEBITS_TEST_NEWER_PYTHON: a Python with 2.14.1 (5 GB)",
)
def test_rank_deficient_least_squares_is_wrong_in_2_13_and_mended_in_2_14():
    options = ["--python", f"newer={NEWER}", "--config", "default", "--repeats", "20", "--json"]
    command = [sys.executable, "-m", "samebits_daemon", "run", WORKLOADS / "versions.py", *options]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    older, _newer = (each["id"] for each in report["devices"])
    alarms = [each for each in report["findings"] if each["severity"] != "info"]
    assert report["coverage"]["ok"] == 2
    assert max(float(each["max_abs"]) for each in alarms) > 1
    assert {device for each in alarms for device in each["devices"]} == {older}
