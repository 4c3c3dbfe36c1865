"""A real Prometheus and its promtool, on loopback."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.server.daemon import eventually, fetch

SHIPPED = Path(__file__).parents[2] / "deploy/prometheus"
SCRAPE_CONFIG = SHIPPED / "prometheus.yml"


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


@dataclass
class Prometheus:
    """It lags the daemon by a scrape and an evaluation: wait for a change with `eventually`."""

    address: str

    def api(self, path, **parameters):
        answer = fetch(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}")
        return json.loads(answer)["data"]

    def __call__(self, expression):
        """The (labels, value) of each series that a query gives now."""
        found = self.api("query", query=expression)["result"]
        return [(one["metric"], float(one["value"][1])) for one in found]

    def alerts(self, name=""):
        """The labels of each alert that is firing: of one name, or of any."""
        return [
            alert["labels"]
            for alert in self.api("alerts")["alerts"]
            if alert["state"] == "firing" and name in ("", alert["labels"]["alertname"])
        ]


@contextmanager
def scraping(target, folder, **other_jobs):
    """Prometheus with the shipped config and rules, pointed at `target`, and scraping often."""
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    shipped = yaml.safe_load(SCRAPE_CONFIG.read_text().replace("127.0.0.1:9447", target))
    shipped["global"] |= {"scrape_interval": "2s", "evaluation_interval": "500ms"}
    shipped["scrape_configs"] += [
        {"job_name": job, "static_configs": [{"targets": [address]}]}
        for job, address in other_jobs.items()
    ]
    config.write_text(yaml.safe_dump(shipped))
    for name in shipped["rule_files"]:
        shutil.copy(SHIPPED / name, folder)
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

    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            prometheus = Prometheus(eventually(address)[1])
            eventually(lambda: len(prometheus("up == 1")) == len(shipped["scrape_configs"]))
            yield prometheus
        finally:
            process.kill()
