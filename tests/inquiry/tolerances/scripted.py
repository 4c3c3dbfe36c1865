"""A fleet with no processes, whose devices give whatever a test says."""

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from samebits import Device, Inventory, Status
from samebits_daemon import messages as m
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.inquiry.tolerances import measure_tolerances
from samebits_daemon.messages.tolerances import Bracket, Bracketed
from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Case, Traits, WorkloadInfo
from samebits_daemon.model.evidence import Runs
from samebits_daemon.store import Store
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.bounds import Bounds
from samebits_daemon.tensors.results import Output, pack_result
from tests.sweeping import sweep

EPS = 2.0**-23


def device(name, kind="cpu"):
    where = "cpu" if kind == "cpu" else "cuda:0"
    fields = {"vendor": kind, "model": kind, "peer_group": kind, "torch_device": where}
    return Device(id=name, node=name, torch="2.13", **fields)


@dataclass
class Scripted:
    """Each sample's true result is 1. `error(device, sample, run)` is in units of eps."""

    home: object
    devices: list
    error: object = lambda device, sample, run: 0
    samples: int = 1
    traits: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)  # the device and task of each Bracket

    def __post_init__(self):
        self._blobs, self._runs = {}, Counter()

    def sweep(self, **request):
        request = {"configs": ("default",), "checks": ("forward",)} | request
        return sweep(self.home, "quick", fleet=lambda _: self, **request)

    def measure(self, **options):
        with Store(self.home) as store, Inquiry(store, self, "latest") as inquiry:
            return measure_tolerances(inquiry, **options)

    def discover(self):
        return Inventory(devices=tuple(self.devices))

    def node(self, _device):
        return self

    def cpu_runners(self, _threads):
        return 1

    def missing(self, _digests):
        return []

    def start(self, job, *_):
        return job

    def poll(self, job):
        results = []
        for task in job.tasks:
            kept = []
            answer = self._answer(job.device.id, task, kept)
            results.append(m.Result(Status.OK, answer=answer, tensors=tuple(kept)))
        return m.Batch(tuple(results), {"threads": 2}, True)

    def get(self, _job, digests):
        return [self._blobs[digest] for digest in digests]

    def finish(self, _job):
        pass

    def close(self):
        pass

    def _answer(self, name, task, kept):
        def keep(result):
            blob = b"".join(pack_result(result))
            kept.append(digest_of([blob]))
            self._blobs[kept[-1]] = blob
            return kept[-1]

        def run():
            self._runs[name, task.case.sample] += 1
            error = self.error(name, task.case.sample, self._runs[name, task.case.sample])
            return _result("float32", 1 + error * EPS)

        match task:
            case m.Load():
                return m.Loaded((WorkloadInfo(name="op"),))
            case m.Freeze():
                common = {"suite": task.suite, "workload": "op", "dtype": "float32"}
                return m.Frozen(
                    tuple(Case(id=f"{n:016x}", sample=n, **common) for n in range(self.samples))
                )
            case m.TrialRun():
                return m.TrialRunDone(Traits(method=TRIAL_RUN_METHOD, **self.traits))
            case m.MakeReference():
                return m.Referenced(keep(_result("float64", 1)))
            case m.Perturb():
                return m.Moved({"output": 0.0})
            case m.Observe():
                digests = tuple(dict.fromkeys(keep(run()) for _ in range(task.repeats)))
                canonical = keep(_result("float32", 1)) if "not_unique" in self.traits else ""
                varied = {"differed_in_process": bool(digests[1:]), "canonical": canonical}
                return m.Ran(Runs(count=task.repeats, digests=digests, kept=digests, **varied))
        assert isinstance(task, Bracket)
        self.asked.append((name, task))
        results = [run() for _ in range(task.steady_runs or task.runs)]
        if any(each != results[0] for each in results):
            results += [run() for _ in range(task.runs - len(results))]
        bounds = reduce(Bounds.including, results, Bounds.of(results[0]))
        return Bracketed(len(results), tuple(dict.fromkeys(map(keep, (bounds.low, bounds.high)))))


def _result(dtype, value):
    return {"output": Output(dtype, (1,), np.array([value], dtype).tobytes())}
