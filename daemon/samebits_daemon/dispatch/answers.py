"""Results with their times set apart, so that devices which agree give equal results."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from samebits.records import FlagValue
from samebits_daemon.messages import Batch, Result


class Answers(NamedTuple):
    """A `Batch` whose results all have a time of 0."""

    results: Sequence[Result]
    seconds: Sequence[float]
    flags: dict[str, FlagValue] = {}  # noqa: RUF012
    done: bool = False

    @classmethod
    def of(cls, batch: Batch) -> "Answers":
        results = [replace(each, seconds=0.0) for each in batch.results]
        return cls(results, [each.seconds for each in batch.results], batch.flags, batch.done)

    @classmethod
    def alike(cls, result: Result, count: int, *, done: bool = False) -> "Answers":
        return cls([result] * count, [0.0] * count, done=done)

    def batch(self) -> Batch:
        pairs = zip(self.results, self.seconds, strict=True)
        return Batch(tuple(replace(each, seconds=t) for each, t in pairs), self.flags, self.done)
