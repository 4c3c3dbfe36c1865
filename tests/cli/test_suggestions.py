"""The commands that samebits suggests, run in a shell exactly as they were printed."""

import json
import re
import sys
from contextlib import nullcontext
from xml.etree.ElementTree import fromstring

import pytest

from samebits import Coverage
from samebits_daemon.store import Store
from tests.cli.suggested import run_as_printed
from tests.dispatch.cluster import user_cluster
from tests.server.daemon import in_process
from tests.server.seed import add_sweep

WORKLOAD = """
import samebits, torch

@samebits.workload(inputs=lambda: (torch.ones(1),), reference=lambda x: x)
def wrong(x):
    return x * 2
"""


@pytest.mark.parametrize("on_ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_later_report_suggests_commands_that_reach_the_sweeps_devices(samebits, on_ray):
    (samebits.folder / "mine.py").write_text(WORKLOAD)
    # The path is relative and needs quoting, and the commands are run from another folder.
    (samebits.folder / "my  torch").symlink_to(sys.prefix)
    (elsewhere := samebits.folder / "elsewhere").mkdir()
    with user_cluster("far") if on_ray else nullcontext() as cluster:
        fleet = ["--python", "other=./my  torch", *(["--ray", cluster.address] if on_ray else [])]
        brief = ["--config", "default", "--check", "forward", "--processes", "1"]
        samebits("run", "mine.py", *fleet, "--device", "cpu:*@other", *brief, status=1)

        junit = samebits("show", "--junit", "-", "--html", "page.html", status=1).stdout
        (failure,) = fromstring(junit.encode()).iter("failure")
        title, _, *commands = failure.text.splitlines()
        finding_id = title.split()[2]
        page = (samebits.folder / "page.html").read_text()
        data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
        *reruns, waive = commands
        assert [finding_id.join(parts[::2]) for parts in data["commands"]] == reruns
        assert waive.endswith(" --reason '' --expires 30d")
        commands = [*reruns, waive.replace("''", "'a known fault'")]

        variables = {"SAMEBITS_HOME": str(samebits.home)}
        explained, _, waived = (run_as_printed(each, elsewhere, variables) for each in commands)
        assert "It showed again." in explained
        assert (elsewhere / f"repro-{finding_id}/repro.py").is_file()
        assert waived.startswith("Added waiver")

        hint = samebits("baseline", "latest").stderr.split("`")[1]
        assert "--python 'other=/" in hint
        if on_ray:
            assert f"--ray {cluster.address}" in hint
            stored = samebits("show", "--json").stdout
            assert cluster.environment["RAY_AUTH_TOKEN"] not in stored + page + junit


def test_an_address_with_a_password_is_never_stored(samebits):
    samebits("run", "--ray", "ray://me:secret@127.0.0.1:1", status=2)
    assert json.loads(samebits("sweeps", "--json").stdout)["sweeps"] == []


def test_hints_from_a_daemon_name_that_daemon(samebits):
    with Store(samebits.folder / "served") as store, in_process(store) as daemon:
        server = ("--server", daemon.address)
        assert f"`samebits run --server {daemon.address}`" in samebits("sweeps", *server).stderr
        add_sweep(store, "first", coverage=Coverage(planned=1, ok=1))
        hint = samebits("baseline", *server).stderr.split("`")[1]
        pinned = run_as_printed(hint.replace("SWEEP", "first"), samebits.folder)
        assert pinned.startswith("Pinned sweep first")
