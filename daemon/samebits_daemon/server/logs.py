"""The daemon's log: one entry a line, as text or as JSON, with no secret in it.

A message's own `sweep %s` and `schedule %s` become fields, as do the keys of `extra={"fields": …}`.
"""

import json
import logging
import os
import re
import sys
import threading
from collections import OrderedDict
from datetime import UTC, datetime

from samebits_daemon.report.words import printable

log = logging.getLogger(__name__)

HIDDEN = "***"
_PLACEHOLDER = re.compile(r"%%|(?:\b(sweep|schedule) )?%")
_SECRET = re.compile(
    r"""(://[^\s:/@]*:)[^\s/]+(?=@)  # in a URL
    |(\bpassword=|\bBearer\ (?=\S{16}))\S+""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_VARIABLES = ("SAMEBITS_TOKEN", "RAY_AUTH_TOKEN", "PGPASSWORD")
_SHORTEST_SECRET = 8  # hiding a shorter one would blank out ordinary words
_SWEEPS_REMEMBERED = 4096


def hiding(text: str, *secrets: str) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return text


class Formatter(logging.Formatter):
    """Formats entries, and hides any secret that a library or a caller put in a message."""

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._as_json = log_format == "json"
        self._secrets = [os.environ.get(name, "") for name in _SECRET_VARIABLES]
        self._schedules: OrderedDict[object, object] = OrderedDict()  # by sweep

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC)
        time = at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = self._safe(record.getMessage())
        trace = self._safe(self.formatException(record.exc_info)) if record.exc_info else ""
        if not self._as_json:
            # Only an entry starts in the first column, whatever an exception's text holds.
            below = (f"    {printable(line)}" for line in trace.split("\n") if line)
            return "\n".join([f"{time} {record.levelname} {printable(message)}", *below])
        entry = {"time": time, "level": record.levelname.lower(), "message": message}
        fields = {"logger": record.name, **self._fields(record)}
        fields |= {"exception": trace} if trace else {}
        return json.dumps(entry | fields, default=str)  # in ASCII, so no character ends the line

    def _safe(self, text: str) -> str:
        return _SECRET.sub(rf"\1\2{HIDDEN}", hiding(text, *self._secrets))

    def _fields(self, record: logging.LogRecord) -> dict[str, object]:
        fields: dict[str, object] = {}
        if isinstance(record.args, tuple):
            # Take the names from our template, and never from text that users supplied.
            names = (m[1] for m in _PLACEHOLDER.finditer(str(record.msg)) if m[0] != "%%")
            fields = {name: str(arg) for name, arg in zip(names, record.args, strict=False) if name}
        fields |= getattr(record, "fields", {})
        if {"sweep", "schedule"} <= fields.keys():
            self._schedules[fields["sweep"]] = fields["schedule"]
            if len(self._schedules) > _SWEEPS_REMEMBERED:
                self._schedules.popitem(last=False)
        elif fields.get("sweep") in self._schedules:
            fields["schedule"] = self._schedules[fields["sweep"]]
        return fields


def start(log_format: str) -> None:
    """Send the process's logs, warnings and threads' exceptions to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(log_format))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("samebits_daemon").setLevel(logging.INFO)
    logging.captureWarnings(True)
    if log_format == "json":  # gRPC's core writes lines of its own, for each failed handshake
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    threading.excepthook = lambda fault: log.error(
        "thread %s ended", fault.thread and fault.thread.name, exc_info=fault.exc_value
    )
