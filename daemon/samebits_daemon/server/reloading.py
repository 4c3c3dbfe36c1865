"""Holds the current settings, and reloads them while the daemon runs."""

import logging
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TypeVar

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel

from samebits.errors import InvalidRequestError, SamebitsError
from samebits_daemon.server.security import Security
from samebits_daemon.server.settings import Settings

log = logging.getLogger(__name__)

Table = TypeVar("Table", bound=BaseModel)

_FIXED = (
    "listen",
    "http",
    "log_format",
    "interpreters",
    "ray.address",
    "ray.extra_nodes",
    "ray.gpu_wait_seconds",
    "store.url",
)
# These files can be replaced, but turning their use on or off needs a restart.
_TLS = ("security.tls_certificate", "security.tls_key", "security.tls_client_ca")


class LiveSettings(Collector):
    """Call it to get the current settings. `secure` applies new tokens and certificates."""

    def __init__(self, settings: Settings, secure: Callable[[Security], object]) -> None:
        self._settings, self._secure = settings, secure
        self.reloaded = True  # False while the last reload has failed

    def __call__(self) -> Settings:
        return self._settings

    def reload(self, read: Callable[[], Settings]) -> None:
        """Apply all changes or none. Keys that need a restart keep their old values."""
        old = self._settings
        try:
            new = read()
            fixed = _needing_a_restart(old, new)
            for key in fixed:
                new = _with(new, key, attrgetter(key)(old))
            new.security_policy.check(old.listen)
            if (
                old.security_policy.has_tokens and not new.security_policy.has_tokens
            ):  # such as an empty file
                raise InvalidRequestError("it names no token file: to stop using tokens, restart")
            self._secure(new.security_policy)
        except Exception as error:  # whatever the file holds, the daemon must stay up
            self.reloaded = False
            unforeseen = not isinstance(error, SamebitsError)
            log.error("reload failed, so the old settings stay: %s", error, exc_info=unforeseen)
            return
        self._settings, self.reloaded = new, True
        if fixed:
            log.warning("these changes need a restart: %s", ", ".join(fixed))
        log.info("settings reloaded")

    def collect(self) -> Iterable[Metric]:
        yield GaugeMetricFamily(
            "samebits_settings_reload_successful",
            "0 if the last reload of the settings failed, and older ones are in force.",
            self.reloaded,
        )


def _needing_a_restart(old: Settings, new: Settings) -> list[str]:
    def differs(key: str, aspect: Callable[[object], object] = lambda value: value) -> bool:
        return aspect(attrgetter(key)(old)) != aspect(attrgetter(key)(new))

    return [*filter(differs, _FIXED), *(key for key in _TLS if differs(key, bool))]


def _with(table: Table, key: str, value: object) -> Table:
    name, _, rest = key.partition(".")
    inner = _with(getattr(table, name), rest, value) if rest else value
    return table.model_copy(update={name: inner})
