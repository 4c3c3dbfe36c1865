"""Large files travel in pieces, and only to a node that has room for them."""

import os
import random
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Check, Device, Status
from samebits_daemon import messages as m
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.fleet import NodeLostError, Room
from samebits_daemon.dispatch.node import agent
from samebits_daemon.dispatch.process.scratch import Scratch
from samebits_daemon.dispatch.ray.shared_pieces import Piece, SharedPieces
from samebits_daemon.dispatch.refusals import in_order, refusals
from samebits_daemon.dispatch.tensor_transfer import TensorTransfer
from samebits_daemon.model.cases import LargeInputs
from samebits_daemon.tensors.blob_store import BlobStore, digest_of
from tests.store.examples import case

CPU = Device(id="cpu:a", node="a", vendor="cpu", model="", torch="")
MIB = 1 << 20


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path / "store")


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "MESSAGE_BYTES", MIB // 4)
    with closing(agent.Agent(os.environ, Scratch(str(tmp_path)))) as node:
        yield node


def noise(size):
    return random.Random(size).randbytes(size)


def test_files_of_any_size_go_to_a_node_and_come_back(node, store, tmp_path):
    sizes = (0, 9, MIB // 4 - 1, MIB // 4, MIB // 4 + 1, MIB, MIB + 5)
    digests = [store.put(noise(size)) for size in sizes]
    TensorTransfer(store).deliver("a", node, digests)
    assert node.missing(digests) == []
    back = BlobStore(tmp_path / "back")
    TensorTransfer(back).collect(node, node.start(m.Job(CPU, {}, (), (), 1)), digests)
    assert back.sizes() == store.sizes()
    assert all(map(back.is_whole, digests))


def test_a_damaged_file_is_not_sent_and_a_damaged_piece_leaves_nothing(node, store, tmp_path):
    digest = store.put(noise(MIB))
    Path(store.path(digest)).write_bytes(noise(MIB + 1)[1:])
    with pytest.raises(NodeLostError, match="was damaged on its way"):
        node.put_file(digest, store.path(digest), MIB)
    TensorTransfer(store).deliver("a", node, [digest])
    assert node.missing([digest]) == [digest]
    assert not list(tmp_path.glob("samebits-*/inputs/*/*"))


@given(st.permutations([0, 1] * 4))
def test_two_sweeps_may_send_the_same_file_at_once(tmp_path_factory, turns):
    store, data, sent = BlobStore(tmp_path_factory.mktemp("both")), b"abcdefgh", [0, 0]
    for sender in turns:
        store.put_piece(digest_of([data]), sent[sender], data[sent[sender] :][:2], len(data))
        sent[sender] += 2
    assert store.sizes() == {digest_of([data]): len(data)}
    assert store.get(digest_of([data])) == data


def test_a_large_file_is_copied_in_and_viewed_without_being_read(store, tmp_path, monkeypatch):
    monkeypatch.setattr("samebits_daemon.tensors.blob_store._MAPPED_BYTES", MIB)
    (file := tmp_path / "weights").write_bytes(data := noise(3 * MIB + 1))
    assert store.put_file(file) == digest_of([data])
    view = store.view(digest_of([data]))
    assert (view.readonly, bytes(view)) == (True, data)


def test_a_piece_is_put_once_for_all_nodes_until_it_expires(tmp_path):
    (file := tmp_path / "weights").write_bytes(b"abcdefg")
    put = []
    pieces = SharedPieces(lambda data: put.append(data) or len(put))
    asked = [Piece(str(file), offset, 4) for offset in (0, 4, 0, 4, 0)]
    assert [pieces.reference(each).result() for each in asked] == [1, 2, 1, 2, 1]
    pieces.expire()
    assert pieces.reference(asked[1]).result() == 2
    pieces.expire(0)
    assert pieces.reference(asked[1]).result() == 3
    assert put == [b"abcd", b"efg", b"efg"]


def test_what_a_node_cannot_hold_is_refused_with_the_sizes(node, store, monkeypatch):
    def observe(size, file_size, check=Check.FORWARD):
        files = store.put(b"header"), (store.put(noise(file_size)),)
        return m.Observe(
            case("big", large=LargeInputs(file=files[0], storages=files[1], size=size)),
            check,
            3,
            True,
        )

    assert node.room(0.5).largest_case == 512 * MIB < node.room(None).largest_case
    monkeypatch.setattr(node, "room", lambda _: Room(16 << 30, 0, 3 * MIB))
    tasks = [
        observe(26 << 30, 2 * MIB + 1),
        observe(13 << 30, 2 * MIB),
        observe(13 << 30, 2 * MIB, Check.BACKWARD),
        m.Observe(case("small"), Check.FORWARD, 3, True),
        observe(1 << 30, 2 * MIB),  # its file is on its way already
        observe(1 << 30, 3 * MIB // 2),
    ]
    refused = refusals(node, store, m.Tasks(tasks), None)
    assert {each.status for each in refused.values()} == {Status.UNSUPPORTED}
    assert {index: each.reason for index, each in refused.items()} == {
        0: "its inputs take 26 GiB, and a runner on this node can hold 16 GiB",
        2: "its inputs take 13 GiB and their gradients as much again, and a runner on this node "
        "can hold 16 GiB",
        5: "its inputs need 1.5 MiB in the node's temporary folder, which has 1 MiB free",
    }


@given(st.lists(st.booleans()), st.integers(1, 4))
def test_refused_tasks_keep_their_places(is_refused, batch_size):
    tasks = range(len(is_refused))
    results = [m.Result(Status.OK, str(task), task / 8) for task in tasks]
    refused = {task: results[task] for task in tasks if is_refused[task]}
    others = tuple(results[task] for task in tasks if task not in refused)
    batches = (others[at : at + batch_size] for at in range(0, len(others), batch_size))
    merged = in_order(refused, (Answers.of(m.Batch(each, {}, False)) for each in batches))
    assert [each for answers in merged for each in answers.batch().results] == results
