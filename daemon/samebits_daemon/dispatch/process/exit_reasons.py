"""Describes how a child process ended and what it last printed, for use in messages."""

import re
import signal

TAIL_BYTES = 16 * 1024
LINE_CHARACTERS = 300

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Stack dumps follow the line that says what went wrong.
_NOISE = re.compile(
    r"""\s*(File\ "|frame\ \#|Exception\ raised\ from|Extension\ modules:|Traceback\ \(
    |(Current\ thread|Thread)\ 0x|Stack\ \(most|Binary\ file\ "|<no\ Python\ frame>|Garbage-coll
    |\S+\(\S*\)\ \[0x[0-9a-f]+\]
    |Fatal\ Python\ error:\ (Segmentation|Aborted|Bus|Illegal|Floating)|\W*$)""",
    re.VERBOSE,
)
# All the wordings of XPU's warning. By default it warns only once and names no op.
_FALLBACK = re.compile(
    rb"The operator '([\w:.]+?)'? ?(?:is not currently supported )?on the \w+ backend "
    rb"(?:is falling|and will fall) back to run on the CPU|Aten Op fallback from XPU to CPU"
)


def fallbacks(output: bytes) -> list[str]:
    """The ops that a backend says it ran on the CPU, with "" for one that it did not name."""
    return [name.decode() for name in _FALLBACK.findall(output)] if b"CPU" in output else []


def last_informative_lines(output: bytes, count: int = 1) -> str:
    """Return the last informative lines, joined into one line of printable text."""
    lines = _ESCAPE.sub("", output.decode(errors="replace")).splitlines()
    informative = [line.strip() for line in lines if not _NOISE.match(line)][-count:]
    text = " | ".join(line[:LINE_CHARACTERS] for line in informative)
    return "".join(character if character.isprintable() else " " for character in text)


def ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"
