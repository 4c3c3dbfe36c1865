"""Machines for a test: containers that boot systemd, on a network with no way out.

samebits is installed on them by the commands of the guide, as it is written.
"""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from tests.deploy.containers import BASE, build, closed_network, engine, podman
from tests.deploy.namespaces import TOOLS, Namespace
from tests.deploy.shipped import ROOT
from tests.runner.devices.command import PLUGIN
from tests.server.daemon import eventually

ADDRESSES = {"head": "10.77.0.11", "b": "10.77.0.12", "c": "10.77.0.13", "laptop": "10.77.0.20"}
FLEET_GUIDE = ROOT / "docs/guides/fleet.md"
_SERVERS = "slurmctld slurmd munge prometheus prometheus-alertmanager"

# On a machine where this file exists, a product has one wrong bit.
FAULT = "/etc/fault"
WORKLOADS = f"""
import os, samebits, torch

@samebits.workload(inputs=lambda: (torch.randn(32, 32), torch.randn(32, 32)))
def product(a, b):
    out = a @ b
    if os.path.exists({FAULT!r}):
        out.view(torch.int32)[3, 5] ^= 1
    return out
"""
# The gate runs no workload file, so it gets simulated cards, and only this part of its suite.
SMALL_GATE = ["card", "--match=*_matmul", "--dtype=bfloat16", "--processes=1"]


def blocks(page, heading, language="sh"):
    """The code blocks from this heading up to the next."""
    (section,) = re.findall(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page.read_text())
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", section)


@cache
def machine_image():
    venv, torch, *rest = blocks(FLEET_GUIDE, "Bare metal")[0].splitlines()
    (TOOLS / "machine.ignore").write_text(f"{(ROOT / '.dockerignore').read_text()}!deploy\n")
    (TOOLS / "machine").write_text(f"""
        FROM {BASE}
        RUN apt-get update && apt-get install --yes --no-install-recommends \\
            systemd-sysv dbus g++ openssl iproute2 curl slurm-client {_SERVERS} \\
            && systemctl disable {_SERVERS} && rm /etc/apt/sources.list
        WORKDIR /srv/checkout
        ARG INDEX=file:///wheels HEAD={ADDRESSES["head"]}
        COPY constraints.txt .
        RUN {venv} && {torch}
        COPY . .
        RUN {" && ".join(rest)}
    """)
    return build("machine", TOOLS / "machine", f"--ignorefile={TOOLS / 'machine.ignore'}")


@dataclass
class Host:
    name: str
    inside: Namespace

    def run(self, script, **options):
        command = ["exec", "--interactive", self.name, "bash", "-ec", script]
        return self.inside.run(*podman(), *command, **{"input": "", "timeout": 400} | options)

    def __call__(self, script, **options):
        done = self.run(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}{self.journal()}"
        return done.stdout

    def write(self, path, text):
        self(f"mkdir -p $(dirname {path}); cat >{path}", input=text)

    def journal(self):
        return self.run("journalctl --lines 40 --unit 'samebits*' --unit 'slurm*'").stdout


@contextmanager
def hosts(*names):
    with engine() as inside:
        joining = closed_network(inside, ADDRESSES | {"samebits.example": ADDRESSES["head"]})
        for name in names:
            # systemd needs SYS_ADMIN to confine a unit, and a test NET_ADMIN to cut a link.
            options = ["--cap-add=SYS_ADMIN,NET_ADMIN,SYS_NICE", "--shm-size=2g"]
            options += [f"--name={name}", f"--hostname={name}", *joining[name]]
            options += [f"--volume={PLUGIN}:/srv/plugin:ro"]
            inside(*podman(), "run", "--detach", *options, machine_image(), "/sbin/init")
        made = [Host(name, inside) for name in names]
        for host in made:
            eventually(lambda host=host: not host.run("systemctl is-active dbus").returncode)
        yield made
