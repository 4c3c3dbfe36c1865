"""Golden folders that cannot be used, and devices that are not tested."""

import json
import time
from dataclasses import replace

import pytest

from samebits.errors import InvalidRequestError
from samebits.records import Inventory, Unreached
from samebits_daemon.cli import main
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.gate.check import NodeCheck
from samebits_daemon.gate.golden import GoldenFolder
from tests.gate.scripted import card, golden

CUSTOM_OP = {"name": "a", "op": "mine.op.default", "library": "mine", "dtype": "float32"}
CPU = replace(card(), id="cpu:n", vendor="cpu", torch_device="cpu", peer_group="c" * 16)


@pytest.fixture
def folder(tmp_path):
    made = GoldenFolder(tmp_path / "golden")
    made.write(golden(), made.tensors)
    return made


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2, "cases": 7}, "it has format 2, and this samebits reads 1"),
        ({"results": []}, "length >= 1"),
        ({"cases": {}}, "names a case or a config that it lacks"),
        ({"suites": [{"name": "card", "version": "0"}]}, "another version of the suite card"),
        ({"suites": [{"name": "loading", "version": "1"}]}, "another version of the suite"),
        ({"configs": {"deterministic": {"compile": True}}}, "flags that a gate never records"),
        ({"configs": {"deterministic": {"speed": 1}}}, "unknown flag 'speed'"),
        (
            {
                "suites": [
                    {
                        "name": "step",
                        "version": "1",
                        "index": json.dumps({"flags": [{}], "ops": [CUSTOM_OP]}),
                    }
                ]
            },
            "ops that are not torch's own",
        ),
    ],
)
def test_a_file_that_cannot_be_used_says_why(folder, change, words):
    file = folder.file_for(card())
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InvalidRequestError, match=words):
        folder.read(card())


def test_an_input_is_never_a_path(folder):
    file = folder.file_for(card())
    file.write_text(file.read_text().replace('"inputs": ""', '"inputs": "../elsewhere"'))
    with pytest.raises(InvalidRequestError, match="other than its digest"):
        folder.read(card())


def test_a_file_saved_on_windows_is_the_same(folder):
    file = folder.file_for(card())
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert folder.read(card()) == golden()


def checked(monkeypatch, folder, *devices, unreached=()):
    monkeypatch.setattr(Agent, "probe", lambda *_: Inventory(devices=devices, unreached=unreached))
    monkeypatch.setattr(Agent, "start", lambda *_: pytest.fail("nothing may run"))
    found = NodeCheck(folder).run(time.monotonic(), 300)
    assert found.verdict == "unknown"
    return [*(each.reason for each in found.devices), *found.problems]


def test_a_busy_card_is_left_alone(monkeypatch, folder):
    busy = card(used_by="python (pid 7)")
    assert checked(monkeypatch, folder, CPU, busy) == ["is in use by python (pid 7)"]


def test_an_upgrade_is_named(monkeypatch, folder):
    (reason,) = checked(monkeypatch, folder, CPU, card(torch="2.14.0", peer_group="b" * 16))
    assert reason == "has no golden results for its kind and software: torch is 2.14.0, not 2.13.0"


def test_a_cut_file_is_unknown(monkeypatch, folder):
    file = folder.file_for(card())
    file.write_bytes(file.read_bytes()[:100])
    (reason,) = checked(monkeypatch, folder, CPU, card())
    assert reason.startswith(f"has no usable golden results: cannot use {file}")


def test_a_node_that_lost_its_cards_does_not_pass_as_a_cpu(monkeypatch, folder):
    lost = Unreached(node="n", vendor="nvidia", reason="Node n cannot use its nvidia cards.")
    assert checked(monkeypatch, folder, CPU, unreached=(lost,)) == [lost.reason]


def test_a_missing_folder_is_unknown(monkeypatch, tmp_path):
    (reason,) = checked(monkeypatch, GoldenFolder(tmp_path / "absent"))
    assert reason.endswith("absent: No such file or directory")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("mine.py -o golden", "a golden folder holds only data"),
        ("-o mine.py/golden", "not a folder that you can write"),
        ("crad -o golden", "did you mean 'card'?"),
    ],
)
def test_record_refuses_bad_input_and_writes_nothing(
    capsys, monkeypatch, tmp_path, arguments, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("import samebits\n")
    assert main(["gate", "record", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["mine.py"]
