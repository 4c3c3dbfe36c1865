import gzip

import pytest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder

from samebits_daemon.server.metrics.exposition import Exposition

ACCEPTS = ("", "application/openmetrics-text;version=1.0.0", "text/plain;version=1.0.0")


class Source:
    def __init__(self):
        self.kept, self.scrapes = GaugeMetricFamily("kept", 'a "help"', 1), 0

    def collect(self):
        return [self.kept, GaugeMetricFamily("scrapes", "", self.scrapes)]


@pytest.mark.parametrize("accepts", [ACCEPTS, ACCEPTS[::-1]])
def test_it_writes_what_the_library_would_in_every_format(accepts):
    source, exposition = Source(), Exposition()
    for scrape, accept in enumerate(accepts * 3):
        source.scrapes = scrape
        if scrape == 5:
            source.kept = GaugeMetricFamily("kept", "", 2)
        encode, content_type = choose_encoder(accept)
        assert exposition.write(source, accept, packed=False) == (content_type, encode(source))
        assert gzip.decompress(exposition.write(source, accept, packed=True)[1]) == encode(source)


def test_a_client_cannot_fill_its_memory_with_versions():
    source, exposition = Source(), Exposition()
    for minor in range(50):
        exposition.write(source, f"application/openmetrics-text;version=1.{minor}.0", packed=False)
    assert len(exposition._written) == 2
