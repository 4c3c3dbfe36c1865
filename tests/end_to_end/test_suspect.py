"""One low bit on one of three real Ray nodes, from the workload to a real Prometheus's alert."""

import json
import subprocess

from samebits import Client
from tests.server.daemon import SAMEBITS, eventually, started
from tests.server.prometheus import scraping

WORKLOADS = """
import os, samebits, torch

@samebits.workload(inputs=lambda: (torch.randn(32, 32), torch.randn(32, 32)))
def product(a, b):
    out = a @ b
    if os.environ["NODE_NAME"] == "b" and os.path.exists({marker!r}):
        out.view(torch.int32)[3, 5] ^= 1
    return out

@samebits.workload(inputs=lambda: (torch.randn(8),))
def negate(x):
    return -x
"""
SETTINGS = """
suites = ["fleet.py"]

[ray]
extra_nodes = [{name = "b"}, {name = "c"}]
"""
ALERT = "SamebitsSuspectDevice"


def test_a_flipped_bit_names_its_node_and_alerts_until_it_is_gone(tmp_path):
    fault = tmp_path / "fault"
    (tmp_path / "fleet.py").write_text(WORKLOADS.format(marker=str(fault)))
    (tmp_path / "settings.toml").write_text(SETTINGS)
    settings = ["--settings", tmp_path / "settings.toml"]
    with (
        started(tmp_path / "state", *settings, environment={"NODE_NAME": "a"}) as daemon,
        Client(daemon.address) as client,
        scraping(daemon.http, tmp_path) as prometheus,
    ):

        def gauge():
            series = prometheus("samebits_device_suspect")
            return {labels["hostname"]: number for labels, number in series}

        fault.touch()
        report = client.sweep("fleet", configs="default", devices="cpu")
        assert len({device.peer_group for device in report.devices}) == 1
        (found,) = report.findings
        assert (found.kind, found.severity, found.workload) == (
            "suspect_device",
            "error",
            "product",
        )
        assert (found.devices, found.peers) == (("cpu:b",), ("cpu:a", "cpu:c"))
        assert (found.persistence, report.exit_status()) == ("persistent", 1)
        assert "in output at [3, 5]" in found.message
        (config,) = report.sweep.configs
        assert [each.devices for each in config.agreement] == [("cpu:a", "cpu:c"), ("cpu:b",)]

        command = [*SAMEBITS, "suspects", "--json", "--server", daemon.address]
        listed = subprocess.run(command, capture_output=True, text=True)
        assert listed.returncode == 1, listed.stderr
        assert [each["device"] for each in json.loads(listed.stdout)["suspects"]] == ["cpu:b"]
        eventually(lambda: gauge() == {"a": 0, "b": 1, "c": 0})
        (alert,) = eventually(lambda: prometheus.alerts(ALERT))
        assert (alert["device"], alert["hostname"]) == ("cpu:b", "b")

        fault.unlink()
        report = client.sweep("fleet", configs="default", devices="cpu", processes=1)
        assert (report.findings, report.exit_status()) == ((), 0)
        assert not list(client.list_suspects())
        eventually(lambda: gauge() == {"a": 0, "b": 0, "c": 0})
        eventually(lambda: not prometheus.alerts(ALERT))
