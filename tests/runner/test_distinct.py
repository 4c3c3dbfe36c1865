import math
import os
import subprocess
import sys
from pathlib import Path

import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits_daemon.runner.case.distinct_results import DistinctResults
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.results import pack_result
from samebits_daemon.torch_core.packing import to_result

SQUARE = torch.arange(4.0).view(2, 2)
NAN = torch.tensor([math.nan])
OUTPUTS = [
    *(SQUARE, SQUARE.t(), SQUARE.t().contiguous(), SQUARE.view(4), SQUARE.to_sparse()),
    *(SQUARE.view(torch.int32), SQUARE.bfloat16(), SQUARE > 1, (SQUARE * 1j).conj(), SQUARE * -1j),
    *(NAN, -NAN, torch.tensor(0.0), torch.tensor(-0.0), torch.zeros(0), torch.zeros(0, 2)),
]
RUNS = st.dictionaries(st.sampled_from("ab"), st.sampled_from(OUTPUTS), min_size=1)


@given(st.lists(RUNS, min_size=1, max_size=3).flatmap(lambda few: st.lists(st.sampled_from(few))))
def test_comparing_bits_finds_what_hashing_every_run_would(runs):
    runs = [{"a": SQUARE}, *runs] if len(runs) < 2 else runs
    distinct = DistinctResults(runs[0])
    new = [result for run in runs[1:] if (result := distinct.add(run))]
    hashed = list(dict.fromkeys(digest_of(to_result(run)) for run in runs))
    assert [digest_of(pack_result(each)) for each in (distinct.first, *new)] == hashed
    assert distinct.close() == tuple(hashed[1:])


def test_a_buffer_that_is_overwritten_still_differs():
    buffer = torch.zeros(3)
    distinct = DistinctResults({"a": buffer})
    assert distinct.add({"a": buffer.add_(1)})
    assert not distinct.first["a"].values().any()


ON_A_CARD = """
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from samebits_daemon.runner.case.distinct_results import DistinctResults

class Crossings(TorchDispatchMode):
    count = 0
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.count += torch.is_tensor(result) and result.is_cpu and not args[0].is_cpu
        return result

runs = [{"a": torch.full((64, 3), value).to("sim")} for value in [1.0] * 5 + [2.0] * 3 + [1.0]]
with Crossings() as crossings:
    distinct = DistinctResults(runs[0])
    for run in runs[1:]:
        distinct.add(run)
print(crossings.count, len(distinct.close()))
"""


def test_only_distinct_outputs_leave_a_card():
    plugin = str(Path(__file__).parent / "devices/plugin")
    command, environment = [sys.executable, "-c", ON_A_CARD], os.environ | {"PYTHONPATH": plugin}
    assert subprocess.check_output(command, env=environment, text=True).split() == ["2", "1"]
