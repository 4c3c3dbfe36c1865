"""Real sweeps on this machine, and the commands that read them afterwards."""

import json
import os
import pty
import signal
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

WORKLOADS = """
import itertools, os, pathlib, time
import samebits, torch

calls = itertools.count()

def inputs():
    return (torch.linspace(1, 2, 64),)

@samebits.workload(inputs=inputs, name="steady [b]é")
def steady(x):
    print("chatter")
    return x * 2

@samebits.workload(inputs=inputs)
def wobbly(x):
    return x * (1 + next(calls) % 2 * 2.0**-22)

@samebits.workload(inputs=inputs)
def broken(x):
    raise RuntimeError("out of order")

@samebits.workload(inputs=inputs)
def stuck(x):
    if torch.get_num_threads() == 1:  # only under the config that the test asks for
        pathlib.Path(MARKER).touch()
        time.sleep(500)
    return x + 1
"""
BRIEF = ("--processes", "1", "--check", "forward")


def write_workloads(shell):
    marker = shell.folder / "stuck"
    (shell.folder / "mine.py").write_text(f"MARKER = {str(marker)!r}\n{WORKLOADS}")
    return marker


@pytest.fixture(scope="module")
def swept(shared):
    write_workloads(shared)
    chosen = ("--match", "steady*", "--match", "wobbly", "--config", "default")
    return shared("run", "mine.py", *BRIEF, *chosen, "--device", "cpu", "--json")


@pytest.fixture
def sweep_id(swept):
    return json.loads(swept.stdout)["sweep"]["id"]


def test_results_go_to_standard_output_and_a_little_progress_to_standard_error(swept, sweep_id):
    result = json.loads(swept.stdout)
    assert result["sweep"]["state"] == "complete"
    assert (result["coverage"]["planned"], result["coverage"]["ok"], result["gaps"]) == (2, 2, [])
    found = [(one["kind"], one["severity"], one["workload"]) for one in result["findings"]]
    assert found == [("nondeterministic", "warning", "wobbly")]
    assert all(line.startswith(f"sweep {sweep_id}: ") for line in swept.stderr.splitlines())
    assert f"sweep {sweep_id}: running" in swept.stderr


def test_show_gives_the_same_report_and_statuses(shared, swept, sweep_id):
    assert shared("show", sweep_id[:-1], "--json").stdout == swept.stdout
    passed = shared("show", sweep_id, env={"PYTHONIOENCODING": "ascii"}).stdout
    message = json.loads(swept.stdout)["findings"][0]["message"]
    assert "".join(message.encode("ascii", "backslashreplace").decode().split()) in "".join(
        passed.split()
    )
    assert "Passed: no finding at or above error in 2 ok observations." in passed
    assert "Failed: 1 finding" in shared("show", sweep_id, "--fail-on", "warning", status=1).stdout


def test_a_closed_pipe_keeps_the_exit_status(shared, sweep_id):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert shared("show", sweep_id, "--fail-on", "info", stdout=pipe, status=1).stderr == ""


def test_sweeps_lists_it_and_cancel_leaves_it(shared, swept, sweep_id):
    assert shared("cancel", sweep_id).stdout == f"Sweep {sweep_id} has ended: complete.\n"
    (row,) = [line for line in shared("sweeps").stdout.splitlines() if sweep_id in line]
    assert row.split()[3:] == ["Passed,", "with", "warnings", "2", "of", "2", "0", "1", "mine"]
    listed = json.loads(shared("sweeps", "--json").stdout)
    assert json.loads(swept.stdout)["sweep"] in listed["sweeps"]


def test_reading_imports_no_numerics(shared, sweep_id):
    assert not shared.imported("show", sweep_id) & {"numpy", "torch", "ray", "alembic", "grpc"}


def test_a_run_on_earlier_cases_imports_neither_torch_nor_ray(shared, sweep_id):
    imported = shared.imported("run", "--cases-from", sweep_id, "--config", "default", *BRIEF)
    assert "numpy" in imported
    assert not imported & {"torch", "ray"}
    assert f"cases of {sweep_id}: 2 workloads" in shared("show").stdout


def test_a_workload_that_raises_is_exit_3_with_a_bar_on_a_terminal(shared, swept):
    ours, theirs = pty.openpty()
    command = ("run", "mine.py", "--match", "broken", "--config", "default", *BRIEF)
    with shared.start(*command, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                drawn += chunk
        report = process.stdout.read()
    assert process.returncode == 3
    assert b"\x1b[2K" in drawn
    assert b"sweep " not in drawn
    assert "\x1b" not in report
    assert "out of order" in report
    assert "Incomplete: nothing was checked." in report


def test_a_broken_file_is_exit_2_and_leaves_no_sweep(samebits):
    (samebits.folder / "bad.py").write_text("import samebits\nundefined_name\n")
    refusal = samebits("run", "bad.py", "--json", status=2)
    assert refusal.stdout == ""
    assert "undefined_name" in refusal.stderr.partition("samebits: ")[2]
    assert json.loads(samebits("sweeps", "--json").stdout)["sweeps"] == []


def test_devices_lists_this_machine(samebits):
    listed = samebits("devices", env={"NODE_NAME": "here"}).stdout.splitlines()
    assert listed[0].split() == ["id", "node", "vendor", "device", "torch", "model"]
    assert listed[1].split()[1:4] == ["here", "cpu", "cpu"]
    assert list(samebits.temporary.iterdir()) == []


@contextmanager
def stuck_run(shell, *arguments):
    """A run that has reached the workload that never returns."""
    marker = write_workloads(shell)
    marker.unlink(missing_ok=True)
    chosen = ("--match", "stuck", "--config", "threads=1", "--json", *BRIEF)
    with shell.start("run", *arguments, *chosen, start_new_session=True) as process:
        try:
            while not marker.exists():
                assert process.poll() is None, process.communicate()
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def assert_cancelled(process):
    out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (3, False), err
    result = json.loads(out)
    assert result["sweep"]["state"] == "cancelled"
    assert {gap["status"] for gap in result["gaps"]} == {"lost"}


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "command"])
def test_cancelling_reports_and_leaves_nothing_behind(shared, how):
    with stuck_run(shared, "mine.py") as process:
        children = psutil.Process(process.pid).children(recursive=True)
        assert children
        if how == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        elif how == "sigterm":
            process.terminate()
        else:
            assert "Not finished: the sweep is running" in shared("show", status=3).stdout
            assert shared("cancel", "latest").stdout.startswith("Asked sweep")
        assert_cancelled(process)
    assert not any(child.is_running() for child in children)
    # torch makes its own cache folder whenever its compiler is imported, cancelled or not.
    assert [one for one in shared.temporary.iterdir() if "torchinductor" not in one.name] == []


def test_a_run_that_was_killed_is_not_shown_as_running(samebits):
    with stuck_run(samebits, "mine.py") as process:
        process.kill()
    result = json.loads(samebits("show", "--json", status=3).stdout)
    assert result["sweep"]["state"] not in ("running", "complete")


@pytest.mark.slow
def test_every_command_through_a_daemon(samebits, shared):
    write_workloads(samebits)
    (samebits.folder / "settings.toml").write_text('suites = ["mine.py"]\n')
    serve = ("serve", "--settings", "settings.toml", "--listen=127.0.0.1:0", "--http=127.0.0.1:0")
    # Ray's sockets need a short path.
    with samebits.start(*serve, stderr=None, env={"TMPDIR": "/tmp"}) as daemon:
        try:
            address = next(word for word in daemon.stdout.readline().split() if "127.0" in word)
            server = ("--server", address)
            chosen = ("--match", "wobbly", "--config", "default", "--fail-on", "warning", *BRIEF)
            report = shared("run", "mine", *server, *chosen, status=1).stdout
            assert "nondeterministic: wobbly" in report
            assert shared("show", *server, "--fail-on", "warning", status=1).stdout == report
            assert "cpu" in shared("devices", *server).stdout
            assert "nothing" in shared("run", *server, "--match", "nothing", status=2).stderr
            with stuck_run(samebits, "mine", *server) as process:
                process.send_signal(signal.SIGINT)
                assert_cancelled(process)
            assert "has ended: cancelled" in shared("cancel", "latest", *server).stdout
            listed = json.loads(shared("sweeps", *server, "--json").stdout)["sweeps"]
            assert [one["state"] for one in listed] == ["cancelled", "rejected", "complete"]
        finally:
            daemon.terminate()
