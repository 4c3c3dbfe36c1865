"""Several installs of torch. The second is a real venv that links this one's torch."""

import os
import subprocess
import sys
import sysconfig
import threading
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from samebits import Device, InvalidRequestError, Inventory, SweepRequest, UnavailableError
from samebits_daemon.dispatch.node.device_locks import DeviceLocks
from samebits_daemon.dispatch.process import bootstrap
from samebits_daemon.dispatch.process.interpreters import (
    bootstrap_command,
    other_python_environment,
    parse_interpreters,
)
from samebits_daemon.server.settings import read_settings
from samebits_daemon.sweep.planning.device_selection import select
from tests.runner.devices.command import samebits
from tests.sweeping import having

OURS = Path(find_spec("torch").origin).parents[1]
# Each run notes who made it, and fails if another install's runner is in the middle of one.
WORKLOAD = """
import fcntl, sys, time
import numpy, samebits, torch

@samebits.workload(inputs=lambda: (torch.randn(4),))
def whose(x):
    with open({log!r}, "a") as log:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print(sys.prefix, torch.__file__, numpy.__file__, samebits.__file__, file=log)
        time.sleep(0.3)
    return x + 1
"""


def environment(folder, *, with_torch):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "samebits.py").write_text("raise ImportError('another samebits')")
    kept_out = (*bootstrap.OURS, *bootstrap.COMPILED, *bootstrap.PURE, "_")
    for entry in OURS.iterdir() if with_torch else ():
        if not entry.name.startswith(kept_out) and entry.suffix != ".pth":
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


@pytest.mark.slow
def test_a_second_install_is_a_device_with_its_own_torch_and_our_samebits(tmp_path):
    python, log = environment(tmp_path / "other", with_torch=True), tmp_path / "log"
    (tmp_path / "mine.py").write_text(WORKLOAD.format(log=str(log)))
    swept = samebits(
        *(
            "run",
            tmp_path / "mine.py",
            "--python",
            python,
            "--config",
            "default",
            "--device",
            "cpu",
        ),
        *("--processes", 1, "--json", "--observations"),
        environment={"NODE_NAME": "n", "PYTHONPATH": str(OURS)},
    )
    assert [(d.id, d.interpreter) for d in swept.devices] == [
        ("cpu:n", ""),
        ("cpu:n@other", "other"),
    ]
    assert (swept.status, swept.sweep["reference_device"]) == (0, "cpu:n")
    own, other = having(swept.observations, "whose", status="ok")
    assert (own.inputs_digest, own.digests) == (other.inputs_digest, other.digests)

    theirs = [line.split() for line in log.read_text().splitlines() if "/other " in line]
    assert len(theirs) == 3  # its own repeats, and neither the trial run nor the reference
    _, torch, numpy, client = theirs[0]
    assert Path(torch).is_relative_to(tmp_path / "other")
    assert (numpy, client) == (find_spec("numpy").origin, find_spec("samebits").origin)


def test_a_python_without_torch_never_gets_ours(tmp_path):
    environment(tmp_path / "bare", with_torch=False)
    done = samebits("devices", "--python", tmp_path / "bare", environment={"PYTHONPATH": str(OURS)})
    assert done.status == 2
    assert f"under interpreter bare ({tmp_path}/bare): it has no torch." in done.errors


def test_another_python_version_is_told_what_to_install(tmp_path):
    python = environment(tmp_path / "other", with_torch=True)
    *command, loan = bootstrap_command(str(python))
    done = subprocess.run(
        [*command, loan.replace(bootstrap.abi(), ".cpython-399.so"), "0"],
        env=other_python_environment(os.environ),
        capture_output=True,
        text=True,
    )
    assert f"Run: {python} -m pip install numpy msgspec xxhash ml_dtypes" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--python", "/no/such/bin/python"], "such: /no/such/bin/python does not exist"),
        (["devices", "--python", f"it={__file__}"], "cannot be executed"),
        (["run", "--python", sys.executable, "--server", "127.0.0.1:1"], "[interpreters]"),
        (["show", "--observations"], "needs --json"),
    ],
)
def test_bad_usage(arguments, message):
    done = samebits(*arguments)
    assert done.status == 2
    assert message in done.errors


def test_names():
    texts = ["/e/old/bin/python3.11", "new=/e/x/bin/python", "/e/a=b/run.sh", "/e/env/", "/e/env"]
    assert parse_interpreters(texts) == {
        "old": "/e/old/bin/python3.11",
        "new": "/e/x/bin/python",
        "run.sh": "/e/a=b/run.sh",
        "env": "/e/env",
    }


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["/a/.venv/bin/python", "/b/.venv/bin/python"], "would both be named '.venv'"),
        (["a@b=/x"], "cannot name an interpreter"),
        (["/bin/python"], "use NAME=/bin/python"),
        (["name="], "is not the path of a Python"),
    ],
)
def test_bad_names(texts, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_interpreters(texts)


def test_the_daemons_settings(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text('[interpreters]\nnext = "envs/next"\n[ray]\ngpu_wait_seconds = 5\n')
    settings = read_settings(file)
    assert settings.interpreters == {"next": f"{tmp_path}/envs/next"}
    assert settings.ray.gpu_wait_seconds == 5
    done = samebits("serve", "--settings", file)
    assert (done.status, "envs/next does not exist" in done.errors) == (2, True)
    file.write_text('[interpreters]\n"a b" = "x"\n')
    with pytest.raises(InvalidRequestError, match="cannot name an interpreter"):
        read_settings(file)


def device(vendor, interpreter="", **rest):
    name = f"{vendor}:n" + f"@{interpreter}" * bool(interpreter)
    return Device(
        id=name, node="n", vendor=vendor, model="", torch="", interpreter=interpreter, **rest
    )


def test_references_stay_with_our_own_install():
    own, other = device("cpu"), device("cpu", "next")
    inventory = Inventory(devices=(other, own))
    assert select(inventory, SweepRequest(), other.id).devices == (own, other)
    only = select(inventory, SweepRequest(devices=("next",)), "")
    assert (only.devices, only.cpus) == ((other,), (own, other))
    with pytest.raises(UnavailableError, match="no CPU can freeze"):
        select(Inventory(devices=(other,)), SweepRequest(), "")


def test_installs_take_turns_on_a_card_and_not_across_cards():
    turns, never, entered = DeviceLocks(), threading.Event(), threading.Event()

    def second_install():
        with turns.taken(device("amd", "next", pci_address="1"), never):
            entered.set()

    with turns.taken(device("amd", pci_address="1"), never):
        threading.Thread(target=second_install).start()
        with (
            turns.taken(device("amd", pci_address="1"), never),
            turns.taken(device("amd", "next", pci_address="2"), never),
        ):
            assert not entered.wait(0.2)
    assert entered.wait(30)
