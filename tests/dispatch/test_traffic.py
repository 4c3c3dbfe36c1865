"""What passes between a runner and its agent, and between the agent and the sweep."""

import socket
import struct
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from samebits import Check, Device, Status
from samebits_daemon import messages as m
from samebits_daemon.dispatch.process.message_frames import MessageFrames
from samebits_daemon.dispatch.process.runner_output import RunnerOutput
from samebits_daemon.dispatch.ray.compression import pack_batch, pack_job, unpack_batch, unpack_job
from samebits_daemon.dispatch.ray.fleet import poll_seconds
from samebits_daemon.dispatch.ray.node import CALL_SECONDS
from samebits_daemon.model.evidence import Runs
from samebits_daemon.tensors.blob_store import digest_of
from tests.store.examples import case

WARNING = b"The operator 'aten::atan' on the XPU backend is falling back to run on the CPU"
CUTS = st.lists(st.integers(0, 400))


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(st.lists(st.sampled_from([b"", b"\0", b"\0sameb", b"noise\n", WARNING]), min_size=1), CUTS)
def test_output_is_laid_to_its_task_however_it_is_cut(outputs, cuts):
    transcript = RunnerOutput()
    for piece in pieces(b"".join(m.BEGUN + each for each in outputs) + b".", cuts):
        transcript.add(piece)
    assert (transcript.running, transcript.tail) == (len(outputs) - 1, outputs[-1] + b".")
    for task, output in enumerate(outputs):
        assert transcript.take_fallbacks(task) == ["aten::atan"] * (output == WARNING)


@given(st.lists(st.binary()), CUTS)
def test_messages_arrive_whole_however_they_are_cut(messages, cuts):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        frames, arrived = MessageFrames(ours), []
        for piece in pieces(b"".join(struct.pack("!I", len(x)) + x for x in messages), cuts):
            theirs.sendall(piece)
            arrived += frames.exchange()
        assert (arrived, frames.closed) == (messages, False)
        theirs.close()
        assert (frames.exchange(), frames.closed) == ([], True)


def agreeing(number):
    digests = (digest_of([str(number).encode()]),)
    runs = Runs(count=3, digests=digests, kept=digests)
    return m.Result(Status.OK, "", 1 / (number + 3), m.Ran(runs), digests)


def test_jobs_and_batches_cross_unchanged():
    results = (agreeing(1), agreeing(1), m.Result(Status.ERROR, "long " * 200, 2.0, retire=True))
    batch = m.Batch(results, {"threads": 2, "tf32": "conv"}, done=True)
    assert unpack_batch(pack_batch(batch)).batch() == batch
    tasks = (m.Observe(case(), Check.FORWARD, 3, True), m.Freeze("s", "w", ""))
    cpu = Device(id="a", node="a", vendor="cpu", model="", torch="")
    for given_tasks in (tasks, m.Tasks(tasks)):
        job, shared = pack_job(m.Job(cpu, {}, (), given_tasks, 5.0))
        sent = msgpack.decode(msgpack.encode(job), type=m.Job)
        assert unpack_job(sent, bytes(shared)) == m.Job(cpu, {}, (), tasks, 5.0)


def test_an_observation_of_two_processes_takes_under_200_bytes():
    batch = m.Batch(tuple(map(agreeing, range(5))), {}, done=False)
    assert 2 * len(pack_batch(batch)) / 5 < 200


def test_a_larger_fleets_nodes_gather_results_for_longer():
    assert poll_seconds(1) == poll_seconds(8) < poll_seconds(1024) < poll_seconds(10_000)
    assert 10_000 / poll_seconds(10_000) <= 200  # calls a second
    assert poll_seconds(10**6) <= CALL_SECONDS
