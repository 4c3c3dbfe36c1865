import shlex
import shutil
import subprocess

import pytest

from tests.deploy.machines import systemd
from tests.deploy.shipped import DEPLOY, make_secrets, output, tool, unit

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


@pytest.mark.parametrize("name", NODES)
def test_root_makes_the_device_files_of_nvidias_cards_and_unified_memory(tmp_path, name):
    for program in ("nvidia-smi", "nvidia-modprobe"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho {program} "$@"\n')
        (tmp_path / program).chmod(0o755)
    as_root = [shlex.split(line[2:]) for line in unit(name)["ExecStartPre"] if line[:2] == "-+"]
    ran = [output(*command, env={"PATH": str(tmp_path)}).splitlines()[-1] for command in as_root]
    assert ran == ["nvidia-smi -L", "nvidia-modprobe -c 0 -u"]
