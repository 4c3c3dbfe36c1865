"""Small pieces of wording, and the one place where users' text is made safe for a terminal."""

from collections.abc import Iterable

from samebits.records import Device, Sweep


def printable(text: str) -> str:
    """Control characters, which could redraw the screen, become visible escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(names: Iterable[str], most: int) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    return ", ".join(distinct[:most]) + rest


def took(sweep: Sweep) -> str:
    """How long a finished sweep ran, or ""."""
    if sweep.started_at is None or sweep.finished_at is None:
        return ""
    seconds = (sweep.finished_at - sweep.started_at).total_seconds()
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def created(sweep: Sweep) -> str:
    return f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M}"


def subject(sweep: Sweep) -> str:
    """What was swept."""
    request = sweep.request
    if request.cases_from:
        return f"cases of {request.cases_from}"
    return ", ".join(suite.rpartition("/")[2] for suite in request.suites) or "quick"


def hardware(device: Device) -> str:
    return f"{device.model} ({device.architecture})" if device.architecture else device.model
