"""A trace: every op of a run, with digests of what it read and wrote.

Ops, inputs and outputs are packed rows, so a million ops take about 100 MB. A recording stores
these same rows. If you change one, raise `FORMAT` in `model/recordings.py`.

The recorder imports this module in the user's own Python, so it uses only the standard library.
"""

from struct import Struct
from typing import NamedTuple

SKETCH = 3  # random projections of each floating-point output

# Each row's fields, with their `struct` codes. A row is little-endian and has no padding.
OP_FIELDS = {
    "name": "I",  # an index into the names
    "site": "I",  # an index into the sites
    "position": "I",  # among all the run's ops, views and allocations included
    "inputs": "I",  # how many rows of the inputs are its own
    "outputs": "I",
    "arguments": "I",  # a checksum of its plain arguments and of its inputs' shapes
    "generator": "I",  # if it drew, a checksum of the state before. It is odd if it was passed in.
}
INPUT_FIELDS = {
    "digest": "Q",
    "writer": "i",  # the last output that was written to its memory, or a constant from below
    "layout": "H",  # 0, or a checksum of the order in which its dimensions were digested
    "elements": "H",  # at most 65,535
}
OUTPUT_FIELDS = {
    "digest": "Q",
    "previous": "i",  # if it fills only a part of its memory, the writer of the rest
    "elements": "I",
    "precision": "B",  # an index into PRECISIONS
    "norm": "f",  # an estimate of its L2 norm
    **{f"sketch{number}": "f" for number in range(SKETCH)},
}
OP, INPUT, OUTPUT = (
    Struct("<" + "".join(fields.values())) for fields in (OP_FIELDS, INPUT_FIELDS, OUTPUT_FIELDS)
)
PRECISIONS = ("", "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")

NO_WRITER = -1  # the values came from outside the trace
UNINITIALISED = -2  # from `empty`, and not filled. The index of that call's site is subtracted.

# The names of ops that are not torch's own.
RESULTS = "results"  # reads what a workload returned, or the parameters and gradients after a step
BATCH = "DataLoader batch"
COMPILED = "compiled region"
FROM_PYTHON = "aten.lift_fresh"  # what `torch.tensor` and `torch.from_numpy` call


class Site(NamedTuple):
    """Where an op was called."""

    backward: bool = False
    module: str = ""
    source: str = ""
    code: str = ""
    phase: str = ""  # "optimiser", "initialisation" or ""


class Event(NamedTuple):
    """A fact that holds from an op on. `model/recordings.py` lists the kinds."""

    op: int  # the number of ops before it
    kind: str
    name: str
    value: str


class Chunk(NamedTuple):
    """Consecutive ops of one optimiser step. Its names and sites extend those of earlier chunks."""

    step: int
    names: tuple[str, ...]
    sites: tuple[Site, ...]
    events: tuple[Event, ...]
    ops: bytes
    inputs: bytes
    outputs: bytes


class Trace(NamedTuple):
    """One run of a workload. Its last op is `RESULTS`."""

    chunk: Chunk
    result: tuple[int, ...]  # the digests of the results
    allocations: tuple[Site, ...] = ()  # where it asked for uninitialised memory, and got zeros
    errors: tuple[tuple[int, float], ...] = ()  # outputs beyond rounding, and by how much
