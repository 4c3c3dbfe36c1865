"""A real Prometheus and its promtool, on loopback."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.server.daemon import eventually, fetch

SCRAPE_CONFIG = Path(__file__).parents[2] / "deploy/prometheus/prometheus.yml"


def program(name):
    if path := shutil.which(name):
        return path
    reason = f"{name} is not installed (Debian: apt-get install prometheus)"
    return pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


def promtool(*arguments, input=None):
    """Its exit status, and all that it printed."""
    done = subprocess.run(
        [program("promtool"), *arguments], input=input, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@contextmanager
def scraping(target, folder):
    """Prometheus with the shipped config, pointed at `target`. Gives a function to query it."""
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    shipped = SCRAPE_CONFIG.read_text()
    config.write_text(shipped.replace("127.0.0.1:9447", target).replace(": 30s", ": 2s"))
    command = [
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
        "--web.external-url=http://127.0.0.1",
    ]

    def address():
        text = log.read_text()
        assert process.poll() is None, text
        return "ready to receive" in text and re.search(r'Listening on" .*?address=(\S+)', text)

    def query(expression):
        answer = fetch(f"http://{listening}/api/v1/query?{urlencode({'query': expression})}")
        found = json.loads(answer)["data"]["result"]
        return [(one["metric"], float(one["value"][1])) for one in found]

    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            listening = eventually(address)[1]
            eventually(lambda: query('up{job="samebits"} == 1'))
            yield query
        finally:
            process.kill()
