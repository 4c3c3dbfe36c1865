"""The real commands on simulated cards, with no variables but those of the simulator."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.runner.devices.command import simulated

NARROW = ("card", "--match", "*_matmul", "--dtype", "bfloat16", "--processes", "1")
PATIENT = ("--budget", "5m")


def gate(cards, *arguments, status):
    done = subprocess.run(
        [sys.executable, "-m", "samebits_daemon", "gate", *map(str, arguments)],
        env={"OMP_WAIT_POLICY": "PASSIVE"} | (simulated(*cards.split()) if cards else {}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done
    return done


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate") / "golden"
    (kind,) = json.loads(gate("sound", "record", *NARROW, "-o", folder, "--json", status=0).stdout)[
        "kinds"
    ]
    assert (kind["results"], kind["model"]) == (2, "Simulator")
    return folder


def test_a_flipped_bit_names_its_card_and_the_folder_is_only_read(golden, tmp_path):
    before, metrics = contents(golden), tmp_path / "gate.prom"
    done = gate("sound flipping", "check", golden, "--textfile", metrics, *PATIENT, status=1)
    first, *others = done.stdout.splitlines()
    assert first.startswith("faulty: sim:")
    assert "/1 (sim:1) gave a wrong result" in first
    assert [line.split()[0] for line in others] == ["healthy", "faulty"]
    assert 'samebits_gate_verdict{verdict="faulty"} 1' in metrics.read_text()
    assert contents(golden) == before


def test_a_node_that_lacks_a_card_is_unknown_until_it_is_recorded(golden, tmp_path):
    (file,) = shutil.copytree(golden, tmp_path / "golden").glob("*.json")
    recorded = json.loads(file.read_text())
    (here,) = recorded["card_counts"]
    file.write_text(json.dumps(recorded | {"card_counts": [here + 1]}))
    said = gate("sound", "check", file.parent, *PATIENT, status=3).stdout
    assert said.startswith(f"unknown: this node has {here} GPU")
    gate("sound", "record", *NARROW, "-o", file.parent, status=0)
    assert json.loads(file.read_text())["card_counts"] == [here, here + 1]


def test_a_hung_card_does_not_hang_the_check(golden):
    assert gate("hanging", "check", golden, "--budget", 5, status=3).stdout.startswith("unknown: ")


@pytest.mark.slow
def test_a_hung_card_beside_a_sound_one_is_faulty_within_the_budget(golden):
    began = time.monotonic()
    done = gate("sound hanging", "check", golden, "--format", "npd", status=1)
    assert time.monotonic() - began < 45
    assert "/1 (sim:1) hangs" in done.stdout


@pytest.mark.slow
def test_a_read_that_never_returns_does_not_hang_the_check(golden, tmp_path):
    (file,) = shutil.copytree(golden, tmp_path / "golden").glob("*.json")
    file.unlink()
    os.mkfifo(file)
    done = gate("sound", "check", file.parent, "--budget", 20, status=3)
    assert done.stdout.startswith("unknown: the budget ended while ")


@pytest.mark.slow
def test_a_damaged_input_is_unknown_and_stays_where_it_is(golden, tmp_path):
    folder = shutil.copytree(golden, tmp_path / "golden")
    (file,) = folder.glob("tensors/*/*")
    file.write_bytes(b"damaged")
    assert "stored tensor" in gate("sound", "check", folder, *PATIENT, status=3).stdout
    assert file.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cards", "match", "words"),
    [
        ("flipping", "exact_matmul", "it got 1 element wrong"),
        ("sound flipping", "large_matmul", "are alike, but do not agree"),
        ("flipping", "large_matmul", "which was recorded earlier"),
    ],
)
def test_a_faulty_node_is_not_recorded(golden, cards, match, words):
    before = contents(golden)
    arguments = ("card", "--match", match, *NARROW[3:], "-o", golden)
    assert words in gate(cards, "record", *arguments, status=1).stderr
    assert contents(golden) == before


@pytest.mark.slow
def test_a_second_kind_joins_the_folder_from_a_capture(golden, tmp_path):
    folder = shutil.copytree(golden, tmp_path / "golden")
    assert "no golden results" in gate("", "check", folder, *PATIENT, status=3).stdout
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/capture-0001.zip", tmp_path)
    gate("", "record", tmp_path / "step", "-o", folder, "--processes", 2, status=0)
    shutil.rmtree(tmp_path / "step")
    assert folder.stat().st_mode & 0o077 == 0
    assert gate("", "check", folder, *PATIENT, status=0).stdout.startswith("healthy: 1 device ")
    both = gate("sound", "check", folder, "--format", "nagios", *PATIENT, status=0)
    assert both.stdout.startswith("SAMEBITS OK - 2 devices ")


@pytest.mark.slow
def test_only_steady_cases_are_kept(tmp_path):
    cases = ("--match=large_matmul", "--match=put", "--match=odd_tanh", "--dtype=float32")
    arguments = ("card", "stress", *cases, "--check=forward", "--processes=1", "-o", tmp_path)
    printed = gate("racing", "record", *arguments, status=0).stdout
    assert "Recorded 1 result " in printed
    assert "cases of large_matmul: runs differed on sim:" in printed
    assert "cases of put: no deterministic kernel" in printed
    gate("racing", "check", tmp_path, *PATIENT, status=0)
