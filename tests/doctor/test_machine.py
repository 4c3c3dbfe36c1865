"""Each of the doctor's looks at this machine, finding something and finding nothing."""

import shutil
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from samebits import Inventory, Unreached
from samebits_daemon.doctor import folders, hardware, toolchain
from samebits_daemon.store import Store
from tests.dispatch.test_cards import AMD, INTEL, NVIDIA, Machine, device

CPU = device("cpu", "2.13.0+cpu")


def outcomes(diagnoses):
    found = list(diagnoses)
    assert all(each.advice for each in found if each.outcome in ("warning", "problem"))
    return [(each.subject, each.outcome) for each in found]


def with_free(monkeypatch, mebibytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=mebibytes << 20))


@pytest.mark.parametrize(("free", "outcome"), [(9000, "ok"), (1000, "warning"), (10, "problem")])
def test_room_in_the_home_and_the_temporary_folder(tmp_path, monkeypatch, free, outcome):
    with_free(monkeypatch, free)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    found = [folders.home(tmp_path / "not/yet"), folders.temporary()]
    assert outcomes(found) == [("home", outcome), ("temporary", outcome)]
    assert not list(tmp_path.iterdir())


def test_folders_that_cannot_be_written(tmp_path, monkeypatch):
    with_free(monkeypatch, 9000)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "gone"))
    home, temporary = folders.home(tmp_path / "file/state"), folders.temporary()
    assert outcomes([home, temporary]) == [("home", "problem"), ("temporary", "problem")]
    assert "cannot be written: Not a directory" in home.message
    assert "gone is not a folder" in temporary.message


def test_a_store_is_looked_at_and_never_made_or_changed(tmp_path):
    assert "holds nothing yet" in folders.store(tmp_path, "").message
    assert not list(tmp_path.iterdir())
    Store(tmp_path).close()
    assert outcomes([folders.store(tmp_path, "")]) == [("store", "ok")]

    file = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = file.read_bytes()
    newer = folders.store(tmp_path, "")
    assert (newer.outcome, file.read_bytes()) == ("problem", before)
    assert "a newer samebits" in newer.message

    file.write_bytes(b"damaged" * 100)
    assert "is not a database" in folders.store(tmp_path, "").message


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://u:hunter2@/d?host={}", "cannot be read"),  # a folder with no socket
        ("mysql://u:hunter2@h/d", "cannot be kept in 'mysql'"),
        ("sqlite:///{}/gone/s.sqlite", "cannot be written"),
    ],
)
def test_a_store_that_cannot_be_reached(tmp_path, url, message):
    found = folders.store(tmp_path, url.format(tmp_path))
    assert outcomes([found]) == [("store", "problem")]
    assert message in found.message
    assert "hunter2" not in repr(found)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_a_compiler_must_build_and_not_merely_exist(tmp_path, monkeypatch):
    assert toolchain.compiler().outcome == "ok"
    without_openmp = script(tmp_path / "cxx", "echo 'omp.h: No such file' >&2; exit 1")
    for command, why in ((without_openmp, "omp.h"), (str(tmp_path / "gone"), "No such file")):
        monkeypatch.setenv("CXX", command)
        found = toolchain.compiler()
        assert outcomes([found]) == [("compiler", "problem")]
        assert why in found.message


def test_headers_are_sought_where_that_python_keeps_them(tmp_path):
    assert toolchain.headers(sys.executable).outcome == "ok"
    bare = script(tmp_path / "python", f"echo '{tmp_path}'")
    assert outcomes([toolchain.headers(bare)]) == [("headers", "problem")]
    assert toolchain.headers(str(tmp_path / "gone")).outcome == "unchecked"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.plug("0000:00:01.0", "0x1af4", "virtio-pci", kind="0x020000")
    return machine


def examined(machine, *cards, torch="2.13.0", **environment):
    unseen = tuple(machine.unseen(*cards, torch=torch, **environment))
    inventory = Inventory(devices=(device("cpu", torch), *cards), unreached=unseen)
    return [*hardware.devices(inventory), *hardware.cards(inventory, environment, machine.root)]


def test_a_card_that_torch_sees_or_cannot(machine):
    assert "lists no NVIDIA, AMD or Intel card" in examined(machine)[1].message
    machine.plug("0000:3b:00.0", NVIDIA, "nvidia")
    card = device("nvidia", pci_address="0000:3b:00.0")
    assert outcomes(examined(machine, card)) == [("devices", "ok"), ("cards", "ok")]
    for torch, why in (("2.13.0+cpu", "CPU-only build"), ("2.13.0+cu130", "suits the driver")):
        found = examined(machine, torch=torch)
        assert outcomes(found) == [("devices", "ok"), ("cards", "problem")]
        assert why in found[1].message
        assert "nvidia-smi" in found[1].advice


def test_a_card_that_a_mask_hides(machine):
    machine.plug("0000:3b:00.0", NVIDIA, "nvidia")
    found = examined(machine, CUDA_VISIBLE_DEVICES="")
    assert outcomes(found) == [("devices", "ok"), ("cards", "warning")]
    assert "CUDA_VISIBLE_DEVICES=''" in found[1].message


def test_cards_are_unchecked_without_torch_or_without_a_list_of_them(machine, tmp_path):
    for inventory, root in ((None, machine.root), (Inventory(devices=(CPU,)), tmp_path / "bare")):
        assert outcomes(hardware.cards(inventory, {}, root)) == [("cards", "unchecked")]


def test_a_node_that_does_not_answer_and_a_fleet_of_none():
    lost = Inventory(devices=(CPU,), unreached=(Unreached(node="b", reason="Node b is away."),))
    assert outcomes(hardware.devices(lost)) == [("devices", "ok"), ("devices", "problem")]
    assert outcomes(hardware.devices(Inventory())) == [("devices", "problem")]


@pytest.mark.parametrize(
    ("vendor", "driver", "library"), [(AMD, "amdgpu", "amdsmi"), (INTEL, "xe", "dpctl")]
)
def test_ray_needs_a_vendors_library_only_beside_its_card(
    machine, monkeypatch, vendor, driver, library
):
    installed = set()
    monkeypatch.setattr(hardware, "find_spec", lambda name: name in installed)
    assert outcomes(hardware.ray_libraries(machine.root)) == []
    machine.plug("0000:3b:00.0", vendor, driver)
    (found,) = hardware.ray_libraries(machine.root)
    assert found.outcome == "warning"
    assert f"pip install {library}" in found.advice
    installed.add(library)
    assert outcomes(hardware.ray_libraries(machine.root)) == [("libraries", "ok")]
