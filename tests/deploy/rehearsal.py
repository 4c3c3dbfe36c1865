"""Starts a deployment's own commands, and sweeps through them with a token and TLS.

    python -m tests.deploy.rehearsal compose|kubernetes|systemd

All of it runs in namespaces of its own, where the network is loopback alone.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

from tests.deploy.machines import DEPLOYMENTS
from tests.deploy.shipped import ROOT, make_secrets, output
from tests.dispatch.test_embedded_ray import isolation

_DAEMON_NAME = "samebits.example"
_SERVICES = (_DAEMON_NAME, "samebits", "samebits-head-svc")
_SWEEP = ["run", "--match=matmul", "--config=default", "--check=forward", "--processes=1"]


def rehearse(deployment, *, sweep):
    """What happened, and every address that was bound or contacted."""
    # Short, since Ray's sockets go below it.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        trace = Path(folder, "trace")
        alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        inside = [sys.executable, "-m", "tests.deploy.rehearsal", deployment, folder]
        inside += ["sweep"] * sweep
        happened = json.loads(output(*isolation(), "-o", trace, *alone, *inside, cwd=ROOT))
        addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    return happened | {"addresses": sorted(set(addresses))}


def _inside(deployment, folder, sweep):
    assert os.getpid() == 1, "only rehearse() may run this"
    for name, text in {
        "hosts": f"127.0.0.1 localhost {' '.join(_SERVICES)} {socket.gethostname()}\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
    }.items():
        (folder / name).write_text(text)
        output("mount", "--bind", folder / name, f"/etc/{name}")
    secrets = make_secrets(folder / "secrets", _DAEMON_NAME)
    processes = DEPLOYMENTS[deployment](folder, secrets)
    running = {name: _start(each, folder / f"{name}.log") for name, each in processes.items()}

    environment = processes["daemon"].environment | {"MAINPID": str(running["daemon"].pid)}
    for command in processes["daemon"].reload:
        output(*command, env=environment)
    client = {
        "PATH": environment["PATH"],
        "SAMEBITS_TLS_CA": str(secrets / "tls.crt"),
        "SAMEBITS_TOKEN_FILE": str(secrets / "operator-token"),
    }
    run = ["samebits", *_SWEEP, f"--server={_DAEMON_NAME}:7447", "--json"]
    happened = {}
    if sweep:
        report = json.loads(output(*run, env=client, timeout=400))
        happened = {
            "state": report["sweep"]["state"],
            "devices": [device["id"] for device in report["devices"]],
        }
    client["SAMEBITS_TOKEN_FILE"] = str(secrets / "read-token")
    reader = subprocess.run(run, env=client, capture_output=True, text=True, timeout=100)
    scrape = HTTPConnection("127.0.0.1", 9447, timeout=60)
    scrape.request("GET", "/metrics")
    metrics = scrape.getresponse().read().decode()

    statuses = {}
    for name, process in reversed(running.items()):
        process.terminate()
        statuses[name] = process.wait(100)
    return happened | {
        "metrics": re.findall(r"^samebits_(?:device_peers|schedule_info).*", metrics, re.MULTILINE),
        "reader": reader.stderr,
        "statuses": statuses,
        "log": (folder / "daemon.log").read_text(),
    }


def _start(process, log):
    environment = process.environment | {"PYTHONUNBUFFERED": "1"}
    for command in process.before:
        output(*command, env=environment)
    with log.open("w") as file:
        started = subprocess.Popen(
            process.command, env=environment, cwd=environment["TMPDIR"], stdout=file, stderr=file
        )
    deadline = time.monotonic() + 200

    def wait_until(condition):
        while not condition():
            assert started.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    wait_until(lambda: re.search("Ray runtime started|Ray is ready", log.read_text()))
    wait_until(lambda: all(map(_answers, process.probed_ports)))
    for command in process.once_up:
        output(*command, env=environment, timeout=100)
    return started


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    match sys.argv[1:]:
        case [name] if name in DEPLOYMENTS:
            print(json.dumps(rehearse(name, sweep=True), indent=2))
        case [name, folder, *sweep]:
            print(json.dumps(_inside(name, Path(folder), bool(sweep))))
        case _:
            sys.exit(__doc__)
