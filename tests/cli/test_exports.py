import csv
import errno
import json
import os
import shlex
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest

from samebits_daemon.cli import group, main
from samebits_daemon.report.commands import next_commands
from samebits_daemon.report.json import report_document
from samebits_daemon.store import Store
from tests.report.fleets import troubled
from tests.server.daemon import in_process
from tests.server.seed import add_large_sweep
from tests.store.examples import sweep

FILES = {"html": "r.html", "junit": "r.xml", "markdown": "r.md", "csv": "r.csv"}
ALL = [f"--{form}={name}" for form, name in FILES.items()]

WORKLOADS = """
import samebits, torch

def inputs():
    return (torch.linspace(1, 2, 64),)

def wrong(x):
    return x * (1.5 if x.dtype == torch.float32 else 1)

def broken(x):
    raise RuntimeError("<img src=x> \\x07 went wrong")

samebits.workload(inputs=inputs, name="=sound|<b>")(torch.neg)
samebits.workload(inputs=inputs)(wrong)
samebits.workload(inputs=inputs)(broken)
"""


@pytest.fixture(scope="module")
def seeded(shared):
    with Store(shared.home) as store:
        add_large_sweep(store)
    return shared


@pytest.fixture
def here(seeded, tmp_path, monkeypatch, capsys):
    """The command inside this process, on the seeded store, in an empty folder."""
    monkeypatch.setenv("SAMEBITS_HOME", str(seeded.home))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def test_a_real_run_writes_all_four(samebits):
    (samebits.folder / "mine.py").write_text(WORKLOADS)
    options = ("--config", "default", "--processes", "1", "--json")
    (found,) = json.loads(samebits("run", "mine.py", *options, *ALL, status=1).stdout)["findings"]
    written = {form: (samebits.folder / name).read_text() for form, name in FILES.items()}
    assert "<h1>Failed</h1>" in written["html"]
    assert found["id"] in written["html"]
    assert "<img" not in written["html"]
    root = parse(samebits.folder / "r.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "1"]
    rows = csv.DictReader(written["csv"].splitlines())
    assert {row["workload"]: row["result"] for row in rows} == {
        "'=sound|<b>": "0 of 3 runs differed",
        "broken": "did not run: 1 error",
        "wrong": "0 of 3 runs differed",
    }
    assert "| `wrong` | 0 of 3 runs differed |" in written["markdown"]


def test_a_daemon_gives_the_same_files(here, seeded):
    assert here("show", *ALL)[0] == 1
    local = {name: Path(name).read_text() for name in FILES.values()}
    with Store(seeded.home) as store, in_process(store) as daemon:
        assert here("show", "--server", daemon.address, *ALL)[0] == 1
    for name, text in local.items():
        assert Path(name).read_text().replace(f" --server {daemon.address}", "") == text
    assert f" --server {daemon.address}" in Path("r.html").read_text()
    assert local["r.csv"].count("\n") == 1 + 150 * 2 * 2


def test_the_files_need_nothing_beyond_the_cli_extra(seeded):
    done = seeded("show", *ALL, python=("-X", "importtime"), status=1)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "samebits_daemon.report.page.sweep" in imported
    assert not imported & {"numpy", "torch", "ray", "prometheus_client", "pydantic"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--html", "absent/r.html"], "--html: cannot write 'absent/r.html': No such file"),
        (["--junit", "."], "--junit: cannot write '.': Is a directory"),
        (["--junit", "new/"], "Is a directory"),
        (["--csv", ""], "--csv: cannot write ''"),
        (["--csv", "kept/r.csv"], "Not a directory"),
        (["--csv", "x" * 300], "too long"),
        (["--html", "model.py"], "model.py looks like a workload file"),
        (["--html", "kept", "--csv", "./kept"], "--html and --csv both write to ./kept"),
        (["--html", "new", "--json", "--csv", "-"], "--json and --csv both write to standard"),
    ],
)
def test_a_bad_path_is_refused_before_the_sweep(here, seeded, arguments, message):
    Path("kept").write_text("mine")
    status, out, err = here("run", *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"kept": "mine"}
    with Store(seeded.home) as store:
        assert [sweep.id for sweep in store.sweeps.list_sweeps()] == ["large"]


@pytest.mark.parametrize("suggested", next_commands("0123abcd", sweep("large"), "[::1]:7447"))
def test_the_suggested_commands_are_real(suggested):
    _, name, *arguments = shlex.split(suggested)
    parsed = group.samebits.commands[name].make_context(name, arguments).params
    assert parsed["server"] == "[::1]:7447"
    assert {"0123abcd", ("0123abcd",)} & set(parsed.values())


def test_the_json_has_the_diff_and_the_waivers():
    document = json.loads(report_document(troubled().report))
    assert [one["id"] for one in document["diff"]["gone"]] == ["g1"]
    assert [one["reason"] for one in document["waivers"]] == ["known odd"]


def test_a_dash_takes_the_place_of_the_report(here):
    status, out, _ = here("show", "--csv", "-")
    assert status == 1
    assert {len(row) for row in csv.reader(out.splitlines())} == {21}


def test_a_link_and_its_file_s_permissions_are_kept(here):
    Path("real.md").touch(0o600)
    Path("link.md").symlink_to("real.md")
    here("show", "--markdown", "link.md")
    assert Path("link.md").is_symlink()
    assert Path("real.md").read_text().startswith("# Runs that differed")
    assert Path("real.md").stat().st_mode & 0o777 == 0o600


def test_a_late_failure_loses_neither_the_report_nor_the_other_files(here):
    status, out, err = here("show", "--html", "/dev/full", "--csv", "r.csv")
    assert status == 1
    assert "Failed" in out
    assert "No space left on device" in err
    assert "samebits show large --html /dev/full\n" in err
    assert Path("r.csv").stat().st_size


def test_a_full_disk_leaves_the_old_file_and_never_exits_0(here, monkeypatch):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("samebits.Report.exit_status", lambda *_: 0)
    monkeypatch.setattr(Path, "write_bytes", half)
    Path("r.html").write_text("old")
    assert here("show", "--html", "r.html")[0] == 3
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"r.html": "old"}
