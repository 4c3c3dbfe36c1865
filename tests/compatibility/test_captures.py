"""Captures in every released format are still replayed."""

import shutil
from pathlib import Path

import pytest
import torch

from samebits_daemon.model.captures import FORMAT
from tests.capturing import Replay
from tests.sweeping import sweep


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_capture_is_replayed(tmp_path, number):
    """The archive also holds the script that was captured."""
    shutil.unpack_archive(Path(__file__).with_name(f"capture-{number:04}.zip"), tmp_path)
    replay = Replay(tmp_path / "step")
    assert replay.sample("mul").args[0].stride() == (1, 3)
    assert replay("mul").tolist() == [[1j, 4j], [2j, 5j]]
    assert replay("addmm@Sequential.1").dtype is torch.bfloat16

    swept = sweep(tmp_path / "home", tmp_path / "step", processes=1)
    assert (swept.report.sweep.coverage.ok, swept.report.gaps, swept.alarms()) == (37, (), [])
    (config,) = swept.report.sweep.configs
    assert (config.name, config.flags) == ("captured", {"deterministic": True, "threads": 1})
