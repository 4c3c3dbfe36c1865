"""A workload's options. Markers override the command line, which overrides the ini file."""

from typing import Any

import pytest

from pytest_samebits import OPTIONS
from samebits._workload import several
from samebits.errors import InvalidRequestError

_NUMBERS = {"repeats": int, "processes": int, "timeout_seconds": float}


def options_of(item: pytest.Item) -> dict[str, Any]:
    """The options that are set, as plain values."""
    config = item.config
    found: dict[str, Any] = {}
    for keyword in OPTIONS:
        name = f"samebits_{keyword}"
        if (given := config.getoption(name)) is not None:
            found[keyword] = given
        elif given := config.getini(name):
            found[keyword] = config.rootpath / given if keyword == "home" else given
    for marker in reversed(list(item.iter_markers("samebits"))):
        if marker.args or marker.kwargs.keys() - OPTIONS.keys():
            raise InvalidRequestError(f"the samebits marker takes only {'=, '.join(OPTIONS)}=")
        found |= marker.kwargs
    return {key: _plain(key, value) for key, value in found.items() if value is not None}


def _plain(keyword: str, value: Any) -> Any:
    if OPTIONS[keyword][2]:
        return tuple(map(str, several(value)))
    if keyword == "share_gpus":
        if (text := str(value).lower()) not in ("true", "false"):
            raise InvalidRequestError(f"{keyword} must be true or false, not {value!r}")
        return text == "true"
    try:
        return _NUMBERS.get(keyword, str)(value)
    except (TypeError, ValueError):
        raise InvalidRequestError(f"{keyword} must be a number, not {value!r}") from None
