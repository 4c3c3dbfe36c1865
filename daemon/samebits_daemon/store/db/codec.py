"""Encodes records to bytes, and decodes them.

Everything is MessagePack by field name, so a field that is added with a default needs no migration.
"""

import re
from typing import Any, TypeVar

import msgspec

from samebits.errors import UnavailableError
from samebits_daemon.model.evidence import Runs

T = TypeVar("T")

_DIGEST = re.compile("[0-9a-f]{32}")


class _Detail(msgspec.Struct, omit_defaults=True):
    reason: str = ""
    runs: dict[str, Any] = {}  # the fields of `Runs` that differ from `_usual`


def encode(record: object) -> bytes:
    return msgspec.msgpack.encode(record)


def decode(blob: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(blob, type=kind)
    except msgspec.DecodeError as error:
        raise unreadable(error) from error


def unreadable(error: Exception) -> UnavailableError:
    return UnavailableError(f"a stored record is damaged, or from a newer samebits: {error}")


def _usual(count: int, digest: bytes | None) -> Runs:
    """Return runs that all gave the same result, as nearly every observation's do."""
    digests = (digest.hex(),) if digest else ()
    return Runs(count=count, digests=digests, kept=digests)


def pack_runs(runs: Runs, reason: str) -> tuple[bytes | None, bytes | None]:
    """Return an outcome's `digest` and `detail` columns."""
    first = runs.digests[0] if runs.digests else ""
    digest = bytes.fromhex(first) if _DIGEST.fullmatch(first) else None
    usual = _usual(runs.count, digest)
    if not reason and runs == usual:
        return digest, None
    unusual = {
        name: value
        for name in Runs.__struct_fields__
        if (value := getattr(runs, name)) != getattr(usual, name)
    }
    return digest, encode(_Detail(reason, unusual))


def unpack_runs(count: int, digest: bytes | None, detail: bytes | None) -> tuple[Runs, str]:
    """Return the runs and the reason that were given to `pack_runs`."""
    usual = _usual(count, digest)
    if detail is None:
        return usual, ""
    unusual = decode(detail, _Detail)
    common = {"count": count, "digests": usual.digests, "kept": usual.kept}
    try:
        return msgspec.convert(common | unusual.runs, Runs), unusual.reason
    except msgspec.ValidationError as error:
        raise unreadable(error) from error
