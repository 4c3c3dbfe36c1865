"""The one way of saying that a name is not known."""

from collections.abc import Iterable
from difflib import get_close_matches

from samebits.errors import InvalidRequestError


def unknown(what: str, name: str, known: Iterable[str]) -> InvalidRequestError:
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return InvalidRequestError(f"unknown {what} {name!r}: {hint}")
