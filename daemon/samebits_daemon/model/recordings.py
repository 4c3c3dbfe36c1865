"""The format of a recording, and what the launcher asks of the recorder.

A recording is a folder. `recording.json` describes the launch. Each process that ran an op has one
`.ops` file, which is a series of frames. A frame is a 4-byte length and then that many bytes of
zlib. They hold one line of JSON, followed by a chunk's ops, inputs and outputs.

The recorder imports this module in the user's own Python, so it uses only the standard library.
"""

import json
import os
import zlib
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from samebits_daemon.model.traces import Chunk

FORMAT = 1
MANIFEST = "recording.json"
OPS_SUFFIX = ".ops"
STOPPED_SUFFIX = ".stopped"  # the process has passed the window, and waits until this is deleted
FAILED_SUFFIX = ".failed"  # text: why the recorder gave up in a process
FRAME_LENGTH = Struct("<I")
REQUEST_VARIABLE = "SAMEBITS_RECORD"

# The kinds of event.
PROCESS = "process"  # what tells it from the job's other processes
SETTING = "setting"  # a version, a device or a flag
SOURCE = "source"  # a file's name, and a checksum of its text
GENERATOR = "generator"  # `random` or `numpy.random` has changed, to a state with this checksum
ENTROPY = "entropy"  # numpy made a generator with no seed, at this line
BATCH_NUMBER = "batch"  # the next op is this batch. The name is the number of its first op.
COLLECTIVE = "collective"  # the next op is a collective. Its name is the same on every rank.
STATE = "state"  # after the step of this name: a digest, a norm and a sketch of the weights
FINAL = -1  # as a state's step: the weights at the exit, if an op changed them after the last step
THREAD = "thread"  # a thread that is not followed called a model of this class
END = "end"  # the recorder has written everything


class Request(NamedTuple):
    """It reaches every process of the job as JSON, in `REQUEST_VARIABLE`."""

    folder: str
    launcher: int  # its process id
    first_step: int = 0
    start: int = 0  # the first step whose ops are recorded
    stop: int | None = None  # the first whose ops are not
    end_job: bool = False  # whether the job is to be ended at `stop`
    once: str = ""  # Python to run when torch has been imported
    always: str = ""  # Python that is also run again later, in case the script undoes it
    capture_bytes: int = 0  # if not 0, the window's ops are captured up to this size, not recorded
    capture_rank: int | None = None  # None: the first rank of this machine


def frame(chunk: Chunk) -> bytes:
    rows = (chunk.ops, chunk.inputs, chunk.outputs)
    header = json.dumps([*chunk[:4], *map(len, rows)], separators=(",", ":"))
    packed = zlib.compress(b"".join((header.encode(), b"\n", *rows)), 1)
    return FRAME_LENGTH.pack(len(packed)) + packed


def manifests_in(folder: Path) -> list[Path]:
    """A job on several nodes has one recording for each, side by side in the folder."""
    own = folder / MANIFEST
    if os.path.lexists(own) or not os.path.isdir(folder):  # noqa: PTH112 (Path raises on odd names)
        return [own] if os.path.lexists(own) else []
    return sorted(folder.glob(f"*/{MANIFEST}"))
