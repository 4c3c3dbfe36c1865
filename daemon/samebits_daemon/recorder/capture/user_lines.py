"""Adds the user's own line to a site that lies in a library, such as a Hugging Face model."""

import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType

from samebits_daemon.model.traces import Site

_LIBRARY = re.compile(
    rf"<frozen|{re.escape(sysconfig.get_path('stdlib'))}/|.*/(site|dist)-packages/"
)
_NEVER_THE_USERS = ("torch", "samebits_daemon")


class UserLines:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], str] = {}

    def of(self, site: Site) -> str:
        """Call it at every op, since a backward op gets the line of its forward op."""
        key = (site.module, site.source)
        if key not in self._lines or not site.source:
            own = site.source and not _LIBRARY.match(site.source)
            line, inner = _short(site.source if own else _users_line()), _short(site.source)
            self._lines[key] = f"{line} ({inner})" if line and inner and not own else line or inner
        return self._lines[key]


def _users_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame:
        module, file = frame.f_globals.get("__name__"), frame.f_code.co_filename
        is_named = isinstance(module, str) and module.partition(".")[0] not in _NEVER_THE_USERS
        if is_named and not _LIBRARY.match(file):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _short(source: str) -> str:
    """Relative to the job's folder, or else the file's name alone."""
    path = Path(source)
    inside = path.is_relative_to(Path.cwd()) and not _LIBRARY.match(source)
    return str(path.relative_to(Path.cwd())) if inside else path.name
