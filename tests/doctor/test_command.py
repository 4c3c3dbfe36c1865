"""`samebits doctor` on this machine, a real cluster and a real daemon."""

import json
import platform
import socket
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from samebits import Inventory, UnavailableError
from samebits_daemon.cli import main
from samebits_daemon.doctor.cluster import refusal
from samebits_daemon.local import extras
from samebits_daemon.store import Store
from tests.dispatch.cluster import user_cluster
from tests.dispatch.test_cards import device
from tests.server.daemon import GatedFleet, in_process

TOKEN = "a-token-of-the-doctors"


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Gives the diagnoses of each subject, those of problems first."""
    monkeypatch.setenv("SAMEBITS_HOME", str(tmp_path / "höme"))

    def run(*arguments):
        status = main(["doctor", "--json", *map(str, arguments)])
        found = json.loads(capsys.readouterr().out)["diagnoses"]
        problems = [each for each in found if each["outcome"] == "problem"]
        assert status == (3 if problems else 0)
        assert all(each["advice"] for each in problems)
        assert not (tmp_path / "höme").exists()
        return {each["subject"]: each for each in [*reversed(found), *problems]}

    return run


def outcomes(found, *affected_devices):
    return [found[subject]["outcome"] for subject in affected_devices]


@pytest.fixture
def nobody():
    """The address of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_this_machine_and_its_settings(doctor, tmp_path):
    (file := tmp_path / "s.toml").write_text('[store]\nurl = "sqlite:////no/such/folder/s"')
    found = doctor("--settings", file)
    assert outcomes(found, "extras", "settings", "devices", "compiler", "headers") == ["ok"] * 5
    assert outcomes(found, "store", "ray") == ["problem", "unchecked"]
    assert version("torch") in found["devices"]["message"]


def test_what_rests_on_a_problem_is_unchecked(doctor, tmp_path):
    (file := tmp_path / "s.toml").write_text("lisen = 1")
    found = doctor("--settings", file, "--python", f"next={tmp_path}/gone")
    assert "did you mean 'listen'" in found["settings"]["message"]
    assert "gone does not exist" in found["devices"]["message"]
    assert outcomes(found, "store", "cards") == ["unchecked"] * 2


def test_a_missing_extra(doctor, monkeypatch, capsys):
    monkeypatch.setattr(
        extras, "find_spec", lambda name: (name != "torch" and find_spec(name)) or None
    )
    assert outcomes(doctor(), "extras", "devices", "store") == ["problem", "unchecked", "ok"]
    assert main(["doctor"]) == 3
    text = " ".join(capsys.readouterr().out.split())
    assert "problem extras The `runner` extra lacks torch. In a checkout" in text
    assert text.endswith("2 unchecked.")


@pytest.mark.parametrize("arguments", ["--server x", "--ray x", "--ray a:1 --server a:1"])
def test_bad_usage_is_no_diagnosis(arguments, capsys):
    assert main(["doctor", *arguments.split()]) == 2
    assert not capsys.readouterr().out


@pytest.mark.slow
def test_a_cluster_that_matches_and_one_that_does_not(doctor, tmp_path, monkeypatch):
    with user_cluster() as cluster:
        found = doctor("--ray", cluster.address)
        assert outcomes(found, "ray", "devices") == ["ok", "ok"]
        assert "cpu:head" in found["devices"]["message"]

        (tmp_path / "sitecustomize.py").write_text(
            "import sys\n"
            "if any('ray.driver' in word for word in sys.orig_argv):\n"
            "    import ray\n"
            "    ray.__version__ = '2.0.0'\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        found = doctor("--ray", cluster.address)
    assert outcomes(found, "ray", "devices") == ["problem", "unchecked"]
    theirs = f"Ray {version('ray')} on Python {platform.python_version()}"
    assert f"runs {theirs}, and this is Ray 2.0.0" in found["ray"]["message"]
    assert found["ray"]["advice"].startswith(f"Here, run `pip install ray=={version('ray')}`.")


def test_a_python_that_does_not_match():
    said = (
        "RuntimeError: Version mismatch: The cluster was started with: | Ray: 2.61.0 | Python:"
        " 3.11.2 | This process on node 127.0.0.1 was started with: | Ray: 2.61.0 | Python: 3.11.9"
    )
    assert refusal("head:6379", said).advice.startswith("Here, use Python 3.11.2. Or")


def test_nothing_at_the_address(doctor, nobody):
    assert outcomes(doctor("--ray", nobody), "ray", "devices") == ["problem", "unchecked"]
    found = doctor("--server", nobody)
    assert outcomes(found, "daemon", "store", "devices") == ["problem", "unchecked", "unchecked"]


def test_a_daemon_its_token_its_store_and_its_fleet(doctor, tmp_path, monkeypatch, capsys):
    def away(*_):
        raise UnavailableError("cannot use the store s: disk I/O error")

    (tokens := tmp_path / "tokens").write_text(TOKEN)
    fleet = GatedFleet()
    fleet.gate.set()
    with (
        Store(tmp_path / "daemon") as store,
        in_process(store, fleet, security={"read_token_file": tokens}) as daemon,
    ):
        parts = ("daemon", "store", "devices")
        monkeypatch.setenv("SAMEBITS_TOKEN", "not-" + TOKEN)
        found = doctor("--server", daemon.address)
        assert outcomes(found, *parts) == ["problem", "unchecked", "unchecked"]
        assert "SAMEBITS_TOKEN" in found["daemon"]["advice"]
        assert TOKEN not in repr(found)

        monkeypatch.setenv("SAMEBITS_TOKEN", TOKEN)
        assert outcomes(doctor("--server", daemon.address), *parts) == ["ok", "ok", "problem"]
        fleet.discover = lambda: Inventory(devices=(device("cpu"),))
        assert outcomes(doctor("--server", daemon.address), *parts) == ["ok", "ok", "ok"]
        monkeypatch.setattr(store.sweeps, "page_sweeps", away)
        assert outcomes(doctor("--server", daemon.address), *parts) == ["ok", "problem", "ok"]
        daemon.settings.reload(away)
        main(["doctor", "--json", "--server", daemon.address])
        found = json.loads(capsys.readouterr().out)["diagnoses"]
        assert [d["outcome"] for d in found if "last reload failed" in d["message"]] == ["warning"]
