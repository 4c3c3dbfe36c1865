"""Daemons for tests: a real `samebits serve`, or its server inside the test's own process."""

import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from samebits import UnavailableError
from samebits_daemon.server.daemon import running
from samebits_daemon.server.reloading import LiveSettings
from samebits_daemon.server.settings import Settings

SAMEBITS = [sys.executable, "-m", "samebits_daemon"]
FREE_PORTS = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0"}


@dataclass
class Daemon:
    address: str  # gRPC
    http: str
    process: subprocess.Popen | None = None
    log: Path | None = None  # its standard error
    settings: LiveSettings | None = None  # of one in this process

    def scrape(self):
        """Without the figures of the daemon's own process, which a restart changes."""
        own = (
            r"(?m)^(# \w+ )?(process_|samebits_(build_|grpc_|store_size_|home_free_|sweeps\b)).*\n"
        )
        return re.sub(own, "", fetch(f"http://{self.http}/metrics"))


@contextmanager
def started(home, *options, environment=None):
    """`samebits serve` on free loopback ports and embedded Ray, with its state under `home`."""
    home.mkdir(parents=True, exist_ok=True)
    log = home / "daemon.log"
    ports = [f"--{name}={address}" for name, address in FREE_PORTS.items()]
    own = {"SAMEBITS_HOME": str(home), "OMP_WAIT_POLICY": "PASSIVE"}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [*SAMEBITS, "serve", *ports, *map(str, options)],
            env=os.environ | own | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            ready = re.search(r"gRPC on (\S+) and http://(\S+)/metrics", line)
            assert ready, log.read_text()
            assert re.search(rf"\(pages: https?://\S+:{ready[2].rpartition(':')[2]}/\)", line)
            yield Daemon(ready[1], ready[2], process, log)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


class GatedFleet:
    """A cluster that keeps each caller waiting until the gate opens, and then is unreachable."""

    def __init__(self):
        self.gate = threading.Event()
        self.waiting = threading.Semaphore(0)  # released once for each caller
        self.closed = False

    def discover(self):
        self.waiting.release()
        self.gate.wait()
        raise UnavailableError("the cluster is away")

    def close(self):
        self.closed = True
        self.gate.set()


@contextmanager
def in_process(store, fleet=None, **settings):
    with running(Settings(**FREE_PORTS | settings), store, fleet or GatedFleet()) as bound:
        yield Daemon(str(bound.grpc), str(bound.http), settings=bound.settings)


def fetch(url):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=60) as response:
        return response.read().decode()


def series(text, name, /, **wanted):
    """The (labels, value) of each sample of one metric that has the wanted labels."""
    return [
        (sample.labels, sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"samebits_{name}" and wanted.items() <= sample.labels.items()
    ]


def value(text, name, /, **wanted):
    ((_, only),) = series(text, name, **wanted)
    return only


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result
