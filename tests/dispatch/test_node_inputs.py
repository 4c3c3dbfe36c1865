import os
from contextlib import closing

import pytest

from samebits.records import Device, Inventory
from samebits_daemon.dispatch.node import input_cache
from samebits_daemon.dispatch.node.agent import Agent
from samebits_daemon.dispatch.node.probing import Prober
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.messages import Job
from samebits_daemon.tensors.blob_store import BlobStore, digest_of

CPU = Device(id="cpu:here", node="here", vendor="cpu", model="", torch="")
BLOBS = [bytes([number]) * 100 for number in range(4)]
DIGESTS = [digest_of([blob]) for blob in BLOBS]


@pytest.fixture
def scratch():
    return Scratch()


@pytest.fixture
def node(scratch, monkeypatch):
    monkeypatch.setattr(Prober, "inventory", lambda _: Inventory())  # it would start a runner
    with closing(Agent(os.environ, scratch)) as agent:
        assert agent.missing(DIGESTS) == DIGESTS
        agent.put(BLOBS)
        assert agent.missing(DIGESTS) == []
        yield agent


def test_a_damaged_input_is_asked_for_again(node, scratch):
    (path,) = scratch.folder.glob(f"inputs/*/{DIGESTS[1]}")
    path.write_bytes(b"cut short")
    assert node.missing(DIGESTS) == [DIGESTS[1]]
    node.put([BLOBS[1]])
    assert node.missing(DIGESTS) == []
    node.probe("here")
    assert BlobStore(scratch.folder / "inputs").sizes() == dict.fromkeys(DIGESTS, 100)


def test_the_inputs_wanted_longest_ago_go_unless_they_may_be_in_use(node, scratch, monkeypatch):
    kept = BlobStore(scratch.folder / "inputs").sizes
    monkeypatch.setattr(input_cache, "MOST_BYTES", 250)
    node.missing([DIGESTS[2], DIGESTS[0]])
    node.probe("here")
    assert len(kept()) == 4
    monkeypatch.setattr(input_cache, "RECENT_SECONDS", 0)
    job = node.start(Job(CPU, {}, (), (), 1))
    node.probe("here")
    assert len(kept()) == 4
    node.finish(job)
    node.probe("here")
    assert kept().keys() == {DIGESTS[0], DIGESTS[2]}
    assert node.missing(DIGESTS) == [DIGESTS[1], DIGESTS[3]]
