import os
import re
import socket
from importlib import metadata
from pathlib import Path

import pytest

from samebits_daemon.cli import main
from samebits_daemon.local import extras

HEAVY = {"torch", "ray", "numpy", "grpc", "sqlalchemy", "alembic", "rich", "msgspec", "pydantic"}


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.setenv("SAMEBITS_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", ["--help", "--version", "run -h", "serve --help"])
def test_help_imports_nothing_heavy(samebits, arguments):
    imported = samebits.imported(*arguments.split())
    assert "click" in imported
    assert not imported & HEAVY
    assert not samebits.home.exists()


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"samebits {metadata.version('samebits')}\n"


def test_no_command_is_bad_usage(capsys):
    assert main([]) == 2
    assert "Commands:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rnu", "No such command 'rnu'"),
        ("run --repeat 3", "--repeats"),
        ("run --repeats three", "'three' is not a valid integer"),
        ("run --repeats 0", "repeats must be from 1"),
        ("run --timeout nan", "must be a number above 0"),
        ("run --fail-on fatal", "'fatal' is not one of"),
        ("run quik", "unknown suite 'quik': did you mean 'quick'?"),
        ("run absent.py", "absent.py"),
        ("run --config thread=2", "unknown flag 'thread': did you mean 'threads'?"),
        ("run --check foward", "unknown check 'foward'"),
        ("run --dtype int3", "unknown dtype 'int3'"),
        ("run --cases-from nope", "there is no sweep 'nope'"),
        ("run --match \udcff", "is not valid UTF-8"),
        ("run mine.py --server 127.0.0.1:1", "mine.py cannot be run with --server"),
        ("run --ray 127.0.0.1:1 --server 127.0.0.1:1", "cannot be combined"),
        ("devices --ray 127.0.0.1:1 --server 127.0.0.1:1", "cannot be combined"),
        ("run --server=", "the address is empty"),
        ("show", "there are no sweeps yet"),
        ("show \x1b[2J", r"there is no sweep '\x1b[2J'"),
        ("cancel", "Missing argument"),
        ("sweeps --limit -1", "--limit"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(capsys, arguments, cause):
    assert main(arguments.split(" ")) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(r"samebits: [^\n\x1b]+\n", err)
    assert cause in err


@pytest.mark.parametrize("command", ["run", "devices", "sweeps", "show", "cancel latest"])
def test_a_daemon_that_is_not_there_is_exit_3(capsys, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert main([*command.split(), "--server", address]) == 3
    assert f"cannot reach a daemon at {address}" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run", "devices"])
def test_a_ray_cluster_that_is_not_there_is_exit_3(capsys, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert main([command, "--ray", address]) == 3
    assert address in "".join(capsys.readouterr())


def test_a_store_that_cannot_be_opened_is_exit_3(capsys, tmp_path):
    (tmp_path / "state").write_text("a file")
    assert main(["sweeps"]) == 3
    assert "cannot use the store" in capsys.readouterr().err


def test_a_bug_is_never_taken_for_a_finding(capsys, monkeypatch):
    monkeypatch.setattr(
        "samebits_daemon.store.repositories.sweeps.SweepRepository.list_sweeps",
        lambda *_, **__: 1 / 0,
    )
    assert main(["sweeps"]) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["--help", "sweeps --json"])
def test_a_closed_pipe_is_quiet(samebits, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert samebits(*arguments.split(), stdout=pipe).stderr == ""


def test_a_result_that_cannot_be_written_is_exit_3(samebits):
    with Path("/dev/full").open("w") as full:
        assert "No space left" in samebits("sweeps", "--json", stdout=full, status=3).stderr


def test_every_library_of_an_extra_is_looked_for():
    owners = metadata.packages_distributions()
    for extra, modules in extras.MODULES.items():
        looked_for = {name.lower().replace("_", "-") for one in modules for name in owners[one]}
        declared = {
            re.match(r"[\w-]+", line)[0].lower().replace("_", "-")
            for line in metadata.requires("samebits")
            if re.search(f"extra == .{extra}.", line)
        }
        assert declared - {"samebits"} == looked_for
