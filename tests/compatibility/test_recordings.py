"""Recordings in every released format are still read, and compared with new ones."""

import shutil
from pathlib import Path

import pytest

from samebits_daemon.model.recordings import FORMAT
from tests.recordings.shell import answer, record


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_recording_gives_its_answer(tmp_path, number):
    shutil.unpack_archive(Path(__file__).with_name(f"recording-{number:04}.zip"), tmp_path)
    found = answer(tmp_path, "diff", "plain", "reseeded", status=1)
    op = found["first_op"]
    assert (found["cause"], op["step"], op["name"]) == ("random_numbers", 2, "aten.randint")
    assert op["source"].endswith("job.py:12")

    record(tmp_path, "today", "job.py")
    assert answer(tmp_path, "diff", "plain", "today")["steps"] == 4
