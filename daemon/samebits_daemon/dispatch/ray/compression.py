"""Compact encodings of jobs and batches, which are nearly all of a fleet's network traffic."""

import zlib
from functools import lru_cache

from msgspec import Raw, msgpack
from msgspec.structs import replace

from samebits.records import FlagValue
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.messages import Batch, Job, Result, Task, Tasks

_BARE = -15  # deflate with no header
_SHORT_BYTES = 512
_BATCH = msgpack.Decoder(tuple[list[bytes], list[float], dict[str, FlagValue], bool])
_RESULT = msgpack.Decoder(Result)
_known_result = lru_cache(1 << 16)(_RESULT.decode)


def pack_job(job: Job) -> tuple[Job, Raw]:
    """Return the job without its tasks, and the tasks, which are the same for many devices."""
    return replace(job, tasks=()), job.tasks.encoded if isinstance(job.tasks, Tasks) else Raw(
        msgpack.encode(job.tasks)
    )


def unpack_job(job: Job, tasks: bytes) -> Job:
    return replace(job, tasks=_unpack_tasks(tasks))


@lru_cache(2)  # a node's cards share the lists of the first process and of the later ones
def _unpack_tasks(encoded: bytes) -> tuple[Task, ...]:
    return msgpack.decode(encoded, type=tuple[Task, ...])


def pack_batch(batch: Batch) -> bytes:
    results, *rest = Answers.of(batch)
    parts = (list(map(msgpack.encode, results)), *rest)
    return zlib.compress(msgpack.encode(parts), 1, _BARE)  # a result names its digest three times


def unpack_batch(packed: bytes) -> Answers:
    """A result that another device has sent already is not decoded again."""
    encoded, seconds, flags, done = _BATCH.decode(zlib.decompress(packed, _BARE))
    is_short = max(map(len, encoded), default=0) < _SHORT_BYTES
    return Answers(list(map(_known_result if is_short else _decode, encoded)), seconds, flags, done)


def _decode(encoded: bytes) -> Result:
    return _known_result(encoded) if len(encoded) < _SHORT_BYTES else _RESULT.decode(encoded)
