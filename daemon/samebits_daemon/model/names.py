"""Helpers for names and numbers in ids and messages."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from samebits.errors import InvalidRequestError

TRUTH = {"true": True, "on": True, "yes": True, "1": True}
TRUTH |= {"false": False, "off": False, "no": False, "0": False}
_LONGEST = 500  # characters of a name to compare, since the time grows with the square
# Ordinary text has these, though `str.isprintable` rejects them: other spaces, the soft hyphen, the
# joiners and direction marks of Persian, Hebrew and emoji, and emoji newer than this Python.
_ALSO_PRINTABLE = re.compile("[\xa0\xad\u061c\u2000-\u200f\u202f\u2060\u3000\U0001f000-\U0001faff]")


def is_printable(text: str) -> bool:
    """Whether it has no character that can end a line, move the cursor or reverse other text."""
    return text.isprintable() or _ALSO_PRINTABLE.sub("", text).isprintable()


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def nearest(name: str, known: Iterable[str]) -> str:
    """Return the known name that this is most likely a typo for. Empty if there is none."""
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(name[:_LONGEST].lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else ""


def unknown(what: str, name: str, known: Iterable[str]) -> InvalidRequestError:
    choices = list(map(str, known))
    meant = nearest(name, choices)
    hint = f"did you mean {meant!r}?" if meant else f"choose from {listed(choices, 12)}"
    return InvalidRequestError(f"unknown {what} {name!r}: {hint}")


def matches_any(name: str, globs: Iterable[str]) -> bool:
    """Whether a glob matches the name. A name always matches itself, even if it has brackets."""
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def stable_id(*parts: object) -> str:
    """The same 16 hex digits for the same JSON values, on any machine and in any release."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()


def amount(size: float) -> str:
    """Bytes, as in `13.5 GiB` or `256 MiB`."""
    unit, name = (2**30, "GiB") if size >= 2**30 else (2**20, "MiB")
    return f"{float(f'{size / unit:.3g}'):,g} {name}"
