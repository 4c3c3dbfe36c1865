"""A real `samebits serve`, on embedded Ray, scraped by a real Prometheus."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from samebits import Client, InvalidRequestError, State, UnavailableError
from tests.server.daemon import SAMEBITS, eventually, series, started, value
from tests.server.prometheus import promtool, scraping

RACE = """
import samebits, torch

def inputs():
    return torch.zeros(100), torch.randint(100, (2_000_000,)), torch.randn(2_000_000)

@samebits.workload(inputs=inputs)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)

@samebits.workload(inputs=lambda: (torch.randn(8),))
def negate(x):
    return -x
"""
STUCK = """
import pathlib, time, samebits, torch

@samebits.workload(inputs=lambda: (torch.ones(1),))
def stuck(x):
    pathlib.Path({marker!r}).touch()
    time.sleep(3600)
"""
ODD = 'one "thread" <b>\\'
SETTINGS = f"""
suites = ["race.py", "stuck.py", "broken.py"]

[configs.'{ODD}']
threads = 1
"""
SCHEDULE = """
[[schedules]]
name = "often"
cron = "*/2 * * * * *"
suites = ["race.py"]
configs = ["default"]
processes = 1
repeats = 8
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    (folder / "race.py").write_text(RACE)
    (folder / "stuck.py").write_text(STUCK.format(marker=str(folder / "stuck")))
    (folder / "broken.py").write_text("raise RuntimeError('no such model')\n")
    (folder / "settings.toml").write_text(SETTINGS)
    return folder


@pytest.fixture(scope="module")
def daemon(folder):
    settings = ["--settings", folder / "settings.toml"]
    with started(folder / "state", *settings, environment={"NODE_NAME": "head"}) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def client(daemon):
    with Client(daemon.address) as client:
        yield client


@pytest.fixture(scope="module")
def changes():
    return []


@pytest.fixture(scope="module")
def report(client, changes):
    configs = ["default", "deterministic", ODD]
    return client.sweep("race", configs=configs, devices="cpu", on_change=changes.append)


def start_stuck(client, folder):
    (folder / "stuck").unlink(missing_ok=True)
    sweep = client.start_sweep("stuck", timeout_seconds=3000)
    eventually((folder / "stuck").exists)
    return sweep


def copy_state(folder, home):
    """For another daemon, so that the other tests keep theirs."""
    with (
        closing(sqlite3.connect(folder / "state/store.sqlite")) as source,
        closing(sqlite3.connect(home / "store.sqlite")) as copy,
    ):
        source.backup(copy)
    shutil.copytree(folder / "state/tensors", home / "tensors")


def results(daemon):
    """A scrape, without what the daemon says of itself and of Ray."""
    own = r"(?m)^(# \w+ )?(samebits_(ray|daemon|grpc|process|queue|store)_|process_|python_).*\n"
    return re.sub(own, "", daemon.scrape())


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_race_is_found_under_default_only(report):
    assert (report.sweep.state, report.exit_status()) == (State.COMPLETE, 0)
    assert report.sweep.coverage.ok == report.sweep.coverage.planned == 6
    races = [finding for finding in report.findings if finding.kind == "nondeterministic"]
    assert [(race.workload, race.config, race.severity, race.runs) for race in races] == [
        ("accumulate", "default", "warning", 6)
    ]


def test_the_watch_shows_progress_and_ends_with_the_result(report, changes):
    revisions = [change.revision for change in changes]
    assert revisions == sorted(set(revisions))
    assert "running" in {change.phase for change in changes}
    assert changes[-1] == report.sweep


def test_the_live_fleet_has_the_swept_device(client, report):
    (cpu,) = report.devices
    assert (cpu.node, cpu.vendor) == ("head", "cpu")
    assert cpu in client.list_devices()


def test_prometheus_gets_the_divergence_per_config(daemon, report, tmp_path):
    with scraping(daemon.http, tmp_path) as query:

        def by_config(expression):
            return {labels["config"]: number for labels, number in query(expression)}

        ratios = by_config('samebits_run_divergence_ratio{schedule="adhoc", vendor="cpu"}')
        assert ratios == {"default": 0.5, "deterministic": 0, ODD: 0}
        races = by_config('samebits_findings{kind="nondeterministic", severity="warning"}')
        assert races == {"default": 1, "deterministic": 0, ODD: 0}
        assert by_config('samebits_observations{status="ok"}') == dict.fromkeys(ratios, 2)
        assert by_config('samebits_config_info{deterministic="true"}') == {"deterministic": 1}
        assert 0 < by_config("samebits_max_error_units")["default"] < 256
        assert query("samebits_device_divergence_ratio") == []
        assert query('count(samebits_device_info{hostname="head"})') == [({}, 1)]
        ((_, finished),) = query("samebits_sweep_last_success_timestamp_seconds")
        assert finished == pytest.approx(report.sweep.finished_at.timestamp(), abs=1e-3)

        # The manual's queries ask what is wrong, and here only one thing is: the CPU has no peer.
        manual = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
        questions = re.findall(r"\? \| `(.+)` \|", manual)
        answers = [query(question.replace("\\|", "|")) for question in questions]
        assert len(answers) >= 4
        assert [labels["device"] for answer in answers for labels, _ in answer] == ["cpu:head"]


def test_promtool_finds_nothing_wrong(daemon, report):
    text = daemon.scrape()
    assert series(text, "run_divergence_ratio")
    assert promtool("check", "metrics", input=text) == (0, "")


def test_a_broken_workload_file_is_rejected(client):
    with pytest.raises(InvalidRequestError, match="no such model"):
        client.sweep("broken")
    assert client.get_sweep("latest").state is State.REJECTED


def test_cancelling_ends_a_running_sweep_and_leaves_the_metrics(client, daemon, report, folder):
    before = results(daemon)
    sweep = start_stuck(client, folder)
    client.cancel_sweep(sweep.id)
    assert list(client.watch_sweep(sweep.id))[-1].state is State.CANCELLED
    assert results(daemon) == before


def test_a_signal_stops_it_cleanly_and_a_restart_changes_no_metric(
    daemon, report, folder, tmp_path
):
    copy_state(folder, tmp_path)
    before = results(daemon)
    assert value(before, "run_divergence_ratio", config="default") == 0.5

    settings = ["--settings", folder / "settings.toml"]
    with (
        started(tmp_path, *settings) as second,
        Client(second.address, reconnect_seconds=0) as client,
    ):
        watches = [client.watch_sweep(start_stuck(client, folder).id)]
        watches.append(client.watch_sweep(client.start_sweep("race").id))
        assert [next(watch).state for watch in watches] == [State.RUNNING, State.QUEUED]
        children = psutil.Process(second.process.pid).children(recursive=True)
        assert len(children) > 3

        second.process.terminate()
        for watch in watches:
            with pytest.raises(UnavailableError):
                list(watch)
        assert second.process.wait(60) == 0
        assert second.process.stdout.read() == ""
        assert "Traceback" not in second.log.read_text()
        eventually(lambda: not any(map(alive, children)), seconds=20)

    with started(tmp_path) as third:
        assert results(third) == before
        with Client(third.address) as client:
            assert [sweep.state.finished for sweep in client.list_sweeps(limit=2)] == [False] * 2
        third.process.send_signal(signal.SIGINT)  # while Ray still starts
        assert third.process.wait(60) == 0
        assert "Traceback" not in third.log.read_text()


def test_a_schedule_fires_survives_a_restart_and_is_silent_the_second_time(
    daemon, client, folder, tmp_path
):
    def reload(text):
        before = daemon.log.read_text().count("settings reloaded")
        (folder / "settings.toml").write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: daemon.log.read_text().count("settings reloaded") > before)

    def next_report(client, after=""):
        last = eventually(lambda: {client.list_schedules()[0].last_sweep} - {after}).pop()
        return lambda: client.get_report(list(client.watch_sweep(last))[-1].id)

    reload(SETTINGS + SCHEDULE)
    fired = next_report(client)
    reload(SETTINGS)
    first = fired()
    assert (first.sweep.schedule, first.sweep.trigger) == ("often", "cron")
    assert [(f.kind, f.new) for f in first.findings] == [("nondeterministic", True)]

    copy_state(folder, tmp_path)
    (folder / "scheduled.toml").write_text(SETTINGS + SCHEDULE)
    settings = ["--settings", folder / "scheduled.toml"]
    with (
        started(tmp_path, *settings, environment={"NODE_NAME": "head"}) as restarted,
        Client(restarted.address) as again,
    ):
        second = next_report(again, after=first.sweep.id)()
        alerting = series(restarted.scrape(), "new_findings", schedule="often")
    assert (second.sweep.trigger, second.exit_status(), second.sweep.absent) == ("catch_up", 0, ())
    assert [(f.id, f.new) for f in second.findings] == [(first.findings[0].id, False)]
    assert {number for _, number in alerting} == {0}


def test_check_starts_nothing_and_says_when_each_schedule_fires(daemon, folder, tmp_path):
    yearly = SCHEDULE.replace("*/2 * * * * *", "30 2 1 1 *") + 'timezone = "Asia/Tokyo"\n'
    (folder / "checked.toml").write_text(f'listen = "{daemon.address}"\n{SETTINGS}{yearly}')
    done = subprocess.run(
        [*SAMEBITS, "serve", "--check", "--settings", folder / "checked.toml"],
        env=os.environ | {"SAMEBITS_HOME": str(tmp_path / "state")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert re.fullmatch(
        r"The settings are valid.\noften fires next at \d{4}-01-01 02:30 JST.\n", done.stdout
    )


def test_it_serves_while_its_cluster_is_away(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        cluster = f"127.0.0.1:{reserved.getsockname()[1]}"
        with started(tmp_path, "--ray", cluster) as daemon, Client(daemon.address) as client:
            sweep = client.sweep().sweep
            assert sweep.state is State.FAILED
            assert f"cannot reach Ray at {cluster}" in sweep.error
            with pytest.raises(UnavailableError, match="cannot reach Ray"):
                client.list_devices()
            assert series(daemon.scrape(), "findings") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda _: ["--check", "--listen", "0.0.0.0:0"], "gRPC needs TLS and a token"),
        (lambda _: ["--settings", "gone.toml"], "gone.toml: No such file"),
        (lambda first: ["--listen", first.address], "Address already in use"),
    ],
)
def test_bad_usage_is_exit_2_and_one_message(daemon, tmp_path, options, message):
    done = subprocess.run(
        [*SAMEBITS, "serve", "--http", "127.0.0.1:0", *options(daemon)],
        env=os.environ | {"SAMEBITS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
