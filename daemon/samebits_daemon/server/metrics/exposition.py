"""Encodes metrics as text, and caches the families that do not change between scrapes."""

import gzip
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

_END = b"# EOF\n"  # of OpenMetrics


class _Only(Collector):
    def __init__(self, *families: Metric) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Exposition:
    """Reuses a family's text for as long as its samples stay the same."""

    def __init__(self) -> None:
        # By media type and name. Clients choose the rest of the content type, so it is not a key.
        self._written: dict[tuple[str, str], tuple[Metric, str, bytes]] = {}

    def write(self, source: Collector, accept: str, *, packed: bool) -> tuple[str, bytes]:
        """The content type that the Accept header asks for, and the body."""
        encode, content_type = choose_encoder(accept)
        parts = []
        for family in source.collect():
            key = content_type.partition(";")[0], family.name
            known, known_as, text = self._written.get(key, (None, "", b""))
            if known != family or known_as != content_type:
                text = encode(_Only(family)).removesuffix(_END)
                self._written[key] = family, content_type, text
            parts.append(text)
        body = b"".join([*parts, encode(_Only())])
        return content_type, gzip.compress(body, 1) if packed else body
