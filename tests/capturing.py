"""Captures ops inside the test's process, replays them there, and edits captures."""

import json
import os
import shutil
from contextlib import contextmanager

import torch

from samebits.records import Check
from samebits_daemon.model.captures import parse_index
from samebits_daemon.model.recordings import Request
from samebits_daemon.recorder.capture.capturer import Capturer
from samebits_daemon.recordings.capture import from_drafts
from samebits_daemon.recordings.launch import Job
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.sweep.planning.sources import read_suite
from samebits_daemon.tensors.blob_store import BlobStore, digest_of
from samebits_daemon.torch_core.ops import tensors_in


@contextmanager
def capturing(folder, most_bytes=2**30):
    """As `samebits capture` does with a script that has no optimiser."""
    folder.mkdir(exist_ok=True)
    request = Request(str(folder), os.getpid(), 0, 0, 1, capture_bytes=most_bytes)
    with (capturer := Capturer(request)):
        yield
    capturer.stop()
    done = from_drafts(Job(command=("test",), stop=1), request, 0)
    assert done.index, done.problem
    shutil.rmtree(next(folder.glob("*.draft")))


def index_of(folder):
    return parse_index((folder / "ops.json").read_bytes())


def names(folder):
    return [op.name for op in index_of(folder).ops]


def left_out(folder):
    return {each.name: each.reason for each in index_of(folder).left_out}


class Replay:
    """A capture's workloads, as a runner has them."""

    def __init__(self, folder):
        store = BlobStore(folder.with_name(f"{folder.name}-store"))
        for file in (folder / "tensors").iterdir():
            store.put(file.read_bytes())
        self.workloads = load_suite(read_suite(folder), store)

    def sample(self, name):
        (sample,) = self.workloads[name].samples("")
        return sample

    def __call__(self, name):
        """What the op returns."""
        return self.workloads[name].function(None, Check.FORWARD)(self.sample(name))


def edit(folder, change):
    """Change the index as someone would who knows the format, and so keeps its digest right."""
    index = json.loads((folder / "ops.json").read_text())
    change(index)
    (folder / "ops.json").write_text(text := json.dumps(index))
    manifest = json.loads((folder / "capture.json").read_text())
    manifest["index"] = digest_of([text.encode()])
    (folder / "capture.json").write_text(json.dumps(manifest))


def same_bits(one, other):
    def bits(value):
        dense = (each.detach().to_dense().resolve_conj() for each in tensors_in(value))
        flats = ((each.shape, each.dtype, each.flatten().clone()) for each in dense)
        return [(*form, flat.view(torch.uint8).tolist()) for *form, flat in flats]

    return bits(one) == bits(other)
