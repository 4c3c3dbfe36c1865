"""Keyset paging and filters. A token names the last row returned, so late pages are fast too."""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import TypeVar

from samebits.errors import InvalidRequestError
from samebits_daemon.model.names import unknown

T = TypeVar("T")
Page = tuple[list[T], str]  # the items, and the next token: "" at the end

NUMBER = "([0-9]{1,18})"  # fits a 64-bit column
WORD = "([a-z0-9_]{1,64})"
_MOST_FILTER_VALUES = 2000  # keeps a statement within SQLite's 32,766 parameters


def make_token(*parts: object) -> str:
    return ".".join(map(str, parts))


def read_token(token: str, *patterns: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(r"\.".join(patterns), token)):
        raise bad_token(token)
    return found.groups()


def bad_token(token: str) -> InvalidRequestError:
    return InvalidRequestError(f"page token {token[:100]!r} is not one that this listing gave")


def check_size(size: int) -> None:
    if size < 1:
        raise InvalidRequestError(f"a page holds at least 1 item, not {size}")


def follow(page_after: Callable[[str], Page[T]]) -> Iterator[T]:
    """Iterate over all pages. A bad request raises here, and not during iteration."""

    def items(page: list[T], token: str) -> Iterator[T]:
        yield from page
        while token:
            page, token = page_after(token)
            yield from page

    return items(*page_after(""))


def values(given: Iterable[str], enum: type[StrEnum] | None = None) -> list[str]:
    """Validate a filter's values, and return them as text. A single string is one value."""
    texts = [str(given)] if isinstance(given, str) else list(dict.fromkeys(map(str, given)))
    if len(texts) > _MOST_FILTER_VALUES:
        raise InvalidRequestError(
            f"a filter takes at most {_MOST_FILTER_VALUES} values, not {len(texts)}"
        )
    if any("\0" in text for text in texts):  # PostgreSQL would fail with a database error
        raise InvalidRequestError("a filter's value cannot hold a NUL character")
    if enum is not None:
        known = [member.value for member in enum]
        for text in texts:
            if text not in known:
                raise unknown(enum.__name__.lower(), text, known)
    return texts
