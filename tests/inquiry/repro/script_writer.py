"""Writes scripts in this process, without a sweep, each against the result that a runner gets.

Such a script exits 0 only if it computes the very bits that the runner does.
"""

import dataclasses
from contextlib import contextmanager
from functools import cache

import torch

from samebits import Check, Device, Kind
from samebits._files import write_files
from samebits_daemon.messages.repro import ScriptSpec
from samebits_daemon.runner.case.freezing import freeze
from samebits_daemon.runner.case.inputs import FrozenInputs
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.case.upstream import Upstream
from samebits_daemon.runner.checks.by_name import pair_named
from samebits_daemon.runner.repro.files import write
from samebits_daemon.runner.trial_run.traits import trial_run
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.packing import to_result
from samebits_daemon.torch_core.seeding import seed_everything

CPU = Device(id="cpu:here", node="here", vendor="cpu", model="any", torch=torch.__version__)


@contextmanager
def one_thread():
    """So that nothing races."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class ScriptWriter:
    def __init__(self, suite, folder):
        seed_everything()
        self.suite, self.workloads, self._folder = suite, load_suite(suite), folder
        self._kept = {}
        self.cases = cache(self._cases)

    def keep(self, parts):
        self._kept[digest := digest_of(parts)] = b"".join(parts)
        return digest

    def _cases(self, name):
        workload = self.workloads[name]
        own = workload.info.dtypes
        dtype = "" if not own else "float32" if "float32" in own else own[0]
        return list(freeze(self.suite, workload, dtype, self.keep))

    def prepared(self, case, check, flags=None):
        if case.traits is None:
            traits = trial_run(
                *(self._prepared(case, each) for each in (Check.FORWARD, Check.BACKWARD))
            )
            case = dataclasses.replace(case, traits=traits)
        return self._prepared(case, check, flags)

    def _prepared(self, case, check, flags=None):
        workload = self.workloads[case.workload]
        return PreparedCase(
            case=case,
            workload=workload,
            function=workload.function(case, check),
            inputs=FrozenInputs(self._kept[case.inputs], classes=workload.classes),
            upstream=Upstream(self._kept[case.upstream]) if case.upstream else None,
            device=torch.device("cpu"),
            features=("float64",),
            flags={"threads": 1} | (flags or {}),
        )

    def script(self, prepared, check, kind, **spec):
        spec = {"header": ("A test.",), "flags": dict(prepared.flags), "device": CPU} | spec
        files, notes = write(prepared, check, ScriptSpec(kind=kind, suite=self.suite, **spec))
        assert not notes
        folder = self._folder / f"{self.suite.name}-{len(list(self._folder.iterdir()))}"
        write_files(folder, files)
        return folder

    def against_the_runner(self, name, check, variant="", sample=0, flags=None):
        with one_thread():
            prepared = self.prepared(self.cases(name)[sample], check, flags)
            if variant:
                pair = pair_named(prepared, check, variant)
            result = pair.form() if variant else prepared.evaluate(check)
            other = b"".join(to_result(result))
            return self.script(
                prepared, check, Kind.DRIFT, variant=variant, other=other, outputs=tuple(result)
            )
