"""Writes scripts in this process, without a sweep, each against the result that a runner gets.

Such a script exits 0 only if it computes the very bits that the runner does.
"""

import dataclasses
from contextlib import contextmanager
from functools import cache

import torch

from samebits import Check, Device, Kind
from samebits._files import write_files
from samebits_daemon.messages.reproducing import Brief
from samebits_daemon.runner.freezing import freeze
from samebits_daemon.runner.inputs import FrozenInputs
from samebits_daemon.runner.outputs import to_result
from samebits_daemon.runner.script.forms import pairs_named
from samebits_daemon.runner.script.writing import write
from samebits_daemon.runner.seeding import seed_everything
from samebits_daemon.runner.subject import Subject
from samebits_daemon.runner.survey import survey
from samebits_daemon.runner.upstream import Upstream
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.tensors.shelf import digest_of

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


class Desk:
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

    def subject(self, case, check, flags=None):
        if case.traits is None:
            traits = survey(
                *(self._subject(case, each) for each in (Check.FORWARD, Check.BACKWARD))
            )
            case = dataclasses.replace(case, traits=traits)
        return self._subject(case, check, flags)

    def _subject(self, case, check, flags=None):
        workload = self.workloads[case.workload]
        return Subject(
            case=case,
            workload=workload,
            function=workload.function(case, check),
            inputs=FrozenInputs(self._kept[case.inputs]),
            upstream=Upstream(self._kept[case.upstream]) if case.upstream else None,
            device=torch.device("cpu"),
            features=("float64",),
            flags={"threads": 1} | (flags or {}),
        )

    def script(self, subject, check, kind, **brief):
        brief = {"header": ("A test.",), "flags": dict(subject.flags), "device": CPU} | brief
        files, notes = write(subject, check, Brief(kind=kind, suite=self.suite, **brief))
        assert not notes
        folder = self._folder / f"{self.suite.name}-{len(list(self._folder.iterdir()))}"
        write_files(folder, files)
        return folder

    def against_the_runner(self, name, check, variant="", sample=0, flags=None):
        with one_thread():
            subject = self.subject(self.cases(name)[sample], check, flags)
            if variant:
                (pair,) = pairs_named(variant, check, subject)
            result = pair.form() if variant else subject.evaluate(check)
            other = b"".join(to_result(result))
            return self.script(
                subject, check, Kind.DRIFT, variant=variant, other=other, outputs=tuple(result)
            )
