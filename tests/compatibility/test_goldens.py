"""Golden folders in every released format are still read whole, and their digests still hold."""

import shutil
from pathlib import Path

import pytest
import torch

from samebits.records import Device
from samebits_daemon.gate.golden import FORMAT, GoldenFolder
from samebits_daemon.runner.case.inputs import FrozenInputs
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.sweep.planning.sources import BUILT_IN, built_in_suite
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.outputs import named_tensors
from samebits_daemon.torch_core.packing import to_result


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_golden_folder_is_read_and_matched(tmp_path, monkeypatch, number):
    """Its cases have results that are the same bits on any machine."""
    shutil.unpack_archive(Path(__file__).with_name(f"golden-{number:04}.zip"), tmp_path)
    (file,) = tmp_path.glob("golden/*.json")
    vendor, group = file.stem.split("-")
    device = Device(id="", node="", vendor=vendor, model="", torch="", peer_group=group)
    for name, version in {"card": "1", "stress": "2"}.items():  # those that it was recorded with
        monkeypatch.setitem(BUILT_IN, name, version)

    folder = GoldenFolder(file.parent)
    golden = folder.read(device)
    assert golden.configs == {"deterministic": {"deterministic": True}}
    assert sorted(map(golden.label, golden.results)) == [
        "exact_conv2d (forward, float32)",
        "pad_reflect1d (forward, float32)",
    ]
    for expected in golden.results:
        case = golden.cases[expected.case]
        sample = FrozenInputs(folder.tensors.get(case.inputs)).fresh(torch.device("cpu"))[0]
        call = load_suite(built_in_suite(case.suite))[case.workload].function(case, expected.check)
        assert digest_of(to_result(dict(named_tensors(call(sample))))) == expected.digest
