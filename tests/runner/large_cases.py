"""A runner in this process, for which 1 MiB of weights is a large case."""

import pytest

from samebits import Check, Status
from samebits_daemon import messages as m
from samebits_daemon.runner.case import inputs
from samebits_daemon.runner.worker import Worker
from samebits_daemon.sweep.planning.sources import suite_of_source
from samebits_daemon.tensors.blob_store import BlobStore
from samebits_daemon.tensors.results import unpack_result

HEAD = "import ctypes, samebits, torch\nfrom torch import nn\n"


class Runner:
    def __init__(self, folder, source, **setup):
        self.store = BlobStore(folder / "tensors")
        folders = [str(self.store.folder)] * 2
        self.worker = Worker(m.Setup(None, {}, *folders, **setup))
        self.answer(m.Load(suite_of_source(folder / "large.py", (HEAD + source).encode(), ())))

    def result(self, task):
        return self.worker.perform(task)[0]()

    def answer(self, task):
        result = self.result(task)
        assert result.status is Status.OK, result.reason
        return result.answer

    def case(self, workload, dtype=""):
        return self.answer(m.Freeze("large", workload, dtype)).cases[0]

    def observe(self, case, check=Check.FORWARD):
        return self.answer(m.Observe(case, check, 3, True)).runs

    def outputs(self, digest):
        return {name: x.values() for name, x in unpack_result(self.store.get(digest)).items()}

    def stored_bytes(self):
        return sum(self.store.sizes().values())


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr(inputs, "MAPPED_BYTES", 1 << 17)
