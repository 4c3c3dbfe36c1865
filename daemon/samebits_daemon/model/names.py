"""Names in ids and in messages."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from samebits.errors import InvalidRequestError


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def unknown(what: str, name: str, known: Iterable[str]) -> InvalidRequestError:
    choices = list(map(str, known))
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed(choices, 12)}"
    return InvalidRequestError(f"unknown {what} {name!r}: {hint}")


def stable_id(*parts: object) -> str:
    """The same 16 hex digits for the same JSON values, on any machine and in any release."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()
