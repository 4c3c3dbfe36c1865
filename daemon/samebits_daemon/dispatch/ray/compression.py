"""Compact encodings of jobs and batches, which are nearly all of a fleet's network traffic."""

import zlib
from functools import lru_cache

from msgspec import Raw, msgpack
from msgspec.structs import replace

from samebits.records import FlagValue
from samebits_daemon.messages import Batch, Job, Result, Tasks

_BARE = -15  # deflate with no header
_SHORT_BYTES = 512
_BATCH = msgpack.Decoder(tuple[list[bytes], list[float], dict[str, FlagValue], bool])
_RESULT = msgpack.Decoder(Result)
_known_result = lru_cache(1 << 16)(_RESULT.decode)


def pack_job(job: Job) -> Raw:
    tasks = job.tasks.encoded if isinstance(job.tasks, Tasks) else job.tasks
    return Raw(msgpack.encode(replace(job, tasks=tasks)))


def pack_batch(batch: Batch) -> bytes:
    """Encode the times separately, so that agreeing devices give equal, cacheable results."""
    results = [msgpack.encode(replace(each, seconds=0.0)) for each in batch.results]
    parts = (results, [each.seconds for each in batch.results], batch.flags, batch.done)
    return zlib.compress(msgpack.encode(parts), 1, _BARE)  # a result names its digest three times


def unpack_batch(packed: bytes) -> Batch:
    encoded, times, flags, done = _BATCH.decode(zlib.decompress(packed, _BARE))
    results = [
        replace(
            _known_result(each) if len(each) < _SHORT_BYTES else _RESULT.decode(each), seconds=t
        )
        for each, t in zip(encoded, times, strict=True)
    ]
    return Batch(tuple(results), flags, done)
