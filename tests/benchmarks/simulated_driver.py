"""Stands in for the Ray driver, and for nodes of eight cards that answer at once.

Half of the nodes have another model of card, which rounds a fifth of the cases otherwise. One case
races without `deterministic`, and a fiftieth are rounded otherwise under `tf32`. A faulty card gets
one bit wrong in some cases, every time.
"""

import itertools
import json
import os
import random
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

import numpy as np
from msgspec import msgpack

from samebits import Device, Inventory, Status
from samebits_daemon import messages as m
from samebits_daemon.dispatch.ray import messages as wire
from samebits_daemon.dispatch.ray.compression import pack_batch, unpack_job
from samebits_daemon.model.cases import TRIAL_RUN_METHOD, Case, Traits, WorkloadInfo
from samebits_daemon.model.evidence import Runs
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.results import Output, pack_result

CARDS, RESULTS_A_BATCH, WAYS_TO_CUT = 8, 100, 7


def card_id(number):
    return f"nvidia:{number:036}"


class SimulatedNodes:
    def __init__(self, devices, cases=500, faulty=None):
        """`faulty` has the number of the first case that a card gets right, by the card's id."""
        self._devices, self._cases, self._faulty = devices, cases, faulty or {}
        self._nodes, self._shared, self._tensors, self._jobs = {}, {}, {}, {}
        self._ids, self._reserved = itertools.count(), Counter()
        self._batches, self._keep = cache(self._batches), cache(self._keep)

    def answer(self, request):
        match request:
            case wire.CallWithShared():
                return self._call(request, self._shared[request.key])
            case wire.Call():
                return self._call(request, b"")
            case wire.ListNodes():
                firsts = enumerate(range(0, self._devices, CARDS))
                cards = {str(node): min(CARDS, self._devices - first) for node, first in firsts}
                return msgpack.encode([wire.RayNodeInfo(n, n, None, cards[n]) for n in cards])
            case wire.StartAgent():
                self._nodes[request.agent] = request.node_id
                return request.node_id.encode()
            case wire.ReserveGpus():
                self._reserved[request.node_id] += 1
                return str(self._reserved[request.node_id] % CARDS).encode()
            case wire.Share():
                self._shared[request.key] = request.data
                for key in request.drop:
                    del self._shared[key]
        return b""

    def _call(self, call, shared):
        arguments, answer = msgpack.decode(call.arguments), None
        match call.method:
            case "poll":
                answer = next(self._jobs[arguments[0]], None) or pack_batch(m.Batch((), {}, True))
            case "start":
                answer = self._start(
                    *msgpack.decode(call.arguments, type=tuple[m.Job, bytes]), shared
                )
            case "finish":
                self._jobs.pop(arguments[0], None)
            case "missing":
                answer = []
            case "get":
                answer = [self._tensors[digest] for digest in arguments[1]]
            case "mask_entry":
                answer = arguments[0]["torch_device"].removeprefix("cuda:")
            case "machine":
                answer = self._nodes[call.agent]
            case "cpu_runners":
                answer = 1
            case "probe":
                answer = self._probe(self._nodes[call.agent])
        return msgpack.encode(answer)

    def _probe(self, node):
        model, first = "AB"[int(node) % 2], int(node) * CARDS
        alike = {"node": node, "vendor": "nvidia", "model": model, "torch": "2"}
        cards = [
            Device(id=card_id(n), torch_device=f"cuda:{n - first}", peer_group=model, **alike)
            for n in range(first, min(first + CARDS, self._devices))
        ]
        cpu = Device(id="cpu:0", node="0", vendor="cpu", model="", torch="2")
        return Inventory(devices=(*[cpu][: node == "0"], *cards))

    def _start(self, job, tasks, shared):
        flags, faulty = tuple(job.flags.items()), self._faulty.get(job.device.id, 0)
        cut = random.randrange(WAYS_TO_CUT)  # real nodes' batches end at different tasks
        batches = self._batches(tasks or shared, job.device.model, flags, faulty, cut)
        self._jobs[job_id := job.continues or str(next(self._ids))] = iter(batches)
        return job_id

    def _batches(self, encoded, model, flags, faulty, cut):
        flags, tasks = dict(flags), unpack_job(m.Job(None, {}, (), (), 0), encoded).tasks
        results = [
            m.Result(Status.OK, "", self._seconds(task), *self._run(task, model, flags, faulty))
            for task in tasks
        ]
        ends = [0, *range(RESULTS_A_BATCH + cut, len(results), RESULTS_A_BATCH), len(results)]
        return [
            pack_batch(m.Batch(tuple(results[a:b]), {} if a else flags, b == len(results)))
            for a, b in itertools.pairwise(ends)
        ]

    def _seconds(self, task):
        return random.Random(task.case.id).random() / 10 if hasattr(task, "case") else 0.01

    def _run(self, task, model, flags, faulty):
        match task:
            case m.Observe(case, _, repeats):
                number = int(case.workload[2:])
                steps = [0] * (model == "B" and number % 5 == 0)
                steps += [1] * (bool(flags.get("tf32")) and number % 50 == 1)
                seen = (self._keep(number, *steps, *[3] * (number < faulty)),)
                if number == 2 and not flags.get("deterministic"):
                    seen += (self._keep(number, 2),)
                runs = Runs(
                    count=repeats, digests=seen, kept=seen, differed_in_process=len(seen) > 1
                )
                return m.Ran(runs), seen
            case m.Load():
                return m.Loaded(tuple(WorkloadInfo(name=f"op{n}") for n in range(self._cases))), ()
            case m.Freeze(suite, name):
                traits = Traits(method=TRIAL_RUN_METHOD, precision="float32")
                inputs = self._keep(self._cases + int(name[2:]))
                names = {"suite": suite, "workload": name, "dtype": "float32", "inputs": inputs}
                return m.Frozen((Case(id=inputs[:16], traits=traits, **names),)), ()
            case m.MakeReference(case):
                digest = self._keep(int(case.workload[2:]), dtype="float64")
                return m.Referenced(digest), (digest,)
        return m.Moved({}), ()

    def _keep(self, number, *steps, dtype="float32"):
        """The result of one case, with some elements each a step off."""
        values = np.random.default_rng(number).random(256, "float32") + 1
        for at in steps:
            values[at] = np.nextafter(values[at], np.float32(3))
        output = Output(dtype, values.shape, values.astype(dtype).tobytes())
        blob = b"".join(pack_result({"output": output}))
        self._tensors[digest_of([blob])] = blob
        return digest_of([blob])


def main():
    nodes = SimulatedNodes(**json.loads(os.environ["SIMULATED_NODES"]))
    connection, decoder = Connection(int(sys.argv[1])), msgpack.Decoder(wire.AnyRequest)
    with suppress(EOFError, OSError):
        while True:
            answer = nodes.answer(request := decoder.decode(connection.recv_bytes()))
            if not isinstance(request, wire.Share | wire.StopAgent):
                connection.send_bytes(msgpack.encode(wire.Reply(request.id, answer)))


if __name__ == "__main__":
    main()
