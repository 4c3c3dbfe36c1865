"""`trace` on a card."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from samebits_daemon.tracer.digests import Digests

TRAIN = Path(__file__).with_name("train.py")


def trace(*arguments):
    command = ["-m", "samebits_daemon", "trace", "--json", sys.executable, TRAIN, *arguments]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("size", [5, 16_385, 3_000_001])
def test_a_card_gives_the_cpus_digest(card, dtype, size):
    x, digests = (torch.rand(size) * 200).to(dtype), Digests()
    digests.add(x)
    digests.add(x.to(torch.accelerator.current_accelerator()))
    ours, theirs = digests.send().results().digests
    assert ours == theirs


def test_a_steady_job_is_identical_keeps_its_bits_and_is_never_synchronised(card):
    alone = subprocess.run([sys.executable, TRAIN], capture_output=True, text=True, check=True)
    found, printed = trace()
    assert found["message"].startswith("Identical: "), (found, printed)
    assert printed.count(alone.stdout) == 2


def test_an_atomic_race_is_named_and_cured(card):
    found, _ = trace("race")
    assert (found["cause"], found["step"], found["first_op"]["name"]) == (
        "race",
        2,
        "aten.index_add",
    )
    assert [fix["flags"] for fix in found["fixes"]] == [{"deterministic": True}]
