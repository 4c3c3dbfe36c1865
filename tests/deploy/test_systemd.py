import shutil
import subprocess

import pytest

from tests.deploy.machines import systemd
from tests.deploy.shipped import DEPLOY, make_secrets, tool, unit

NODES = ["samebits-ray-head", "samebits-ray-worker"]
UNITS = ["samebits-daemon", *NODES]


def test_systemd_has_no_complaint(tmp_path):
    systemd(tmp_path, make_secrets(tmp_path / "secrets"))  # it looks for the programs
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    for file in units.glob("*.service"):
        file.write_text(file.read_text().replace("/opt/", f"{tmp_path}/h/opt/"))
    command = [tool("systemd-analyze"), "verify", *units.glob("*.service")]
    done = subprocess.run(command, capture_output=True, text=True)
    # An unknown key or a bad value is only a warning, among those about this machine's own units.
    assert (done.returncode, "samebits" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("name", UNITS)
def test_a_unit_is_confined_and_ends_only_its_own_processes(name):
    keys = unit(name)
    assert keys["User"] == ["samebits"]
    assert (keys["ProtectSystem"], keys["NoNewPrivileges"]) == (["strict"], ["yes"])
    assert keys["ExecStop"] == keys["ExecStopPost"] == []  # `ray stop` kills by name


@pytest.mark.parametrize("name", NODES)
def test_runners_can_reach_cards_and_compile(name):
    hiding = {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "PrivateUsers"}
    assert not (hiding | {"ProcSubset", "MemoryDenyWriteExecute"}) & unit(name).keys()
