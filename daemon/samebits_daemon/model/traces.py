"""The trace of one run: every op, with digests. Tuples keep traces of large models cheap."""

from typing import NamedTuple


class Site(NamedTuple):
    """Where an op was called."""

    backward: bool = False
    module: str = ""
    source: str = ""
    code: str = ""


class Value(NamedTuple):
    """A tensor that an op read, or that the run returned."""

    digest: int
    step: int = -1  # the last step that wrote to its memory; -1 if none did
    slot: int = 0  # its index among that step's outputs


class Written(NamedTuple):
    """A tensor that an op made or changed."""

    digest: int
    shape: tuple[int, ...]
    step: int = -1  # the previous step that wrote to this memory, perhaps to other parts
    slot: int = 0
    error: float = 0.0  # from `TraceErrors`: the distance from float64, if beyond rounding


class Step(NamedTuple):
    """One op that computes something. Views and allocations are not steps."""

    name: str
    position: int  # among all the run's ops
    site: Site
    inputs: tuple[Value, ...]
    outputs: tuple[Written, ...]
    scalars: int = 0  # the digest of its other arguments
    generator: int = 0  # if it drew random numbers, the digest of the state that it drew from


class Trace(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[Value, ...]
    allocations: tuple[Site, ...] = ()  # where it asked for uninitialised memory, and got zeros

    @property
    def result(self) -> tuple[int, ...]:
        return tuple(value.digest for value in self.results)
