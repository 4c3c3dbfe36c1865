"""Standard output, for results, and standard error, for everything else."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from samebits.errors import UnavailableError
from samebits_daemon.report.words import printable

if TYPE_CHECKING:
    from rich.console import Console

_WIDEST = 110  # longer lines of prose are hard to follow


def silence(stream: TextIO) -> None:
    """Redirect a broken stream to /dev/null, or Python would fail to flush it at exit."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # the process was started with this stream closed
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        silence(stream)
        raise


def emit(text: str) -> None:
    """Write a result. A closed pipe, as after `| head`, is not an error."""
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise UnavailableError(f"cannot write the result: {error.strerror}") from error


def remark(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, "".join(printable(line) + "\n" for line in text.rstrip().split("\n")))


def complain(text: str) -> None:
    remark(f"samebits: {text}")


def result_console() -> "Console":
    """The width and the colours of standard output."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 80
    console.width = max(40, min(console.width, _WIDEST))
    return console
