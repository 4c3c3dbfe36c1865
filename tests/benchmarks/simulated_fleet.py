"""Nodes of eight simulated cards that answer at once, in the bytes that real agents would send.

Half of the nodes have another model of card, which rounds a fifth of the cases otherwise. One case
races without `deterministic`, and ten are rounded otherwise under `tf32`.
"""

import itertools
import random
import threading
from functools import cache

import numpy as np
from msgspec import msgpack

from samebits import Device, Inventory, Status
from samebits_daemon import messages as m
from samebits_daemon.dispatch.ray.compression import pack_batch, pack_job, unpack_batch
from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Case, Traits, WorkloadInfo
from samebits_daemon.model.evidence import Runs
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.results import Output, pack_result

CASES, CARDS, RESULTS_A_POLL = 500, 8, 100
CONFIGS = ("default", "deterministic", "tf32", "no_tf32")
REQUEST = {"configs": CONFIGS, "checks": ("forward",), "devices": ("nvidia",)}


class SimulatedFleet:
    """It is its own nodes."""

    def __init__(self, devices):
        self._devices = [Device(id="cpu:0", node="0", vendor="cpu", model="", torch="2")]
        for number in range(devices):
            node, model = str(number // CARDS), "AB"[number // CARDS % 2]
            alike = {"vendor": "nvidia", "model": model, "torch": "2", "peer_group": model}
            self._devices.append(Device(id=f"nvidia:{number:036}", node=node, **alike))
        self._tensors, self._jobs, self._ids = {}, {}, itertools.count()
        self._making = threading.Lock()
        self._observed, self._keep = cache(self._observed), cache(self._keep)

    def discover(self):
        return Inventory(devices=tuple(self._devices))

    def members(self):
        return frozenset()

    def node(self, device):
        return self

    def close(self):
        pass

    def cpu_runners(self, threads):
        return 1

    def missing(self, digests):
        msgpack.encode(digests)
        return []

    def start(self, job, gpu_wait_seconds=None):
        msgpack.encode([pack_job(job)])
        if isinstance(job.tasks[0], m.Observe):
            assert len(job.tasks) == CASES
            with self._making:
                polls = self._observed(job.device.model, tuple(job.flags.items()))
        else:
            polls = self._polls([self._prepared(task) for task in job.tasks], {})
        self._jobs[job_id := str(next(self._ids))] = iter(polls)
        return job_id

    def poll(self, job):
        return unpack_batch(next(self._jobs[job]))

    def get(self, job, digests):
        return [self._tensors[digest] for digest in digests]

    def finish(self, job):
        del self._jobs[job]

    def _keep(self, number, *steps, dtype="float32"):
        """The result of one case, with some elements each a step off."""
        values = np.random.default_rng(number).random(256, "float32") + 1
        for at in steps:
            values[at] = np.nextafter(values[at], np.float32(3))
        output = Output(dtype, values.shape, values.astype(dtype).tobytes())
        blob = b"".join(pack_result({"output": output}))
        self._tensors[digest_of([blob])] = blob
        return digest_of([blob])

    def _prepared(self, task):
        match task:
            case m.Load():
                return m.Loaded(tuple(WorkloadInfo(name=f"op{n}") for n in range(CASES))), ()
            case m.Freeze(suite, name):
                traits = Traits(method=TRIAL_RUN_METHOD, precision="float32")
                inputs = self._keep(CASES + int(name[2:]))
                names = {"suite": suite, "workload": name, "dtype": "float32", "inputs": inputs}
                return m.Frozen((Case(id=inputs[:16], traits=traits, **names),)), ()
            case m.MakeReference(case):
                digest = self._keep(int(case.workload[2:]), dtype="float64")
                return m.Referenced(digest), (digest,)
        return m.Moved({}), ()

    def _observed(self, model, flags):
        flags, answers = dict(flags), []
        for number in range(CASES):
            steps = [0] * (model == "B" and number % 5 == 0)
            steps += [1] * (bool(flags.get("tf32")) and number % 50 == 1)
            seen = (self._keep(number, *steps),)
            if number == 2 and not flags.get("deterministic"):
                seen += (self._keep(number, 2),)
            runs = Runs(count=3, digests=seen, kept=seen, differed_in_process=len(seen) > 1)
            answers.append((m.Ran(runs), seen))
        return self._polls(answers, flags)

    def _polls(self, answers, flags):
        results = [m.Result(Status.OK, "", random.random() / 10, *each) for each in answers]
        batches = (
            m.Batch(
                tuple(results[at : at + RESULTS_A_POLL]),
                {} if at else flags,
                at + RESULTS_A_POLL >= len(results),
            )
            for at in range(0, len(results), RESULTS_A_POLL)
        )
        return list(map(pack_batch, batches))
