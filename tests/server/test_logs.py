import json
import logging
import re
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import Client, NotFoundError
from samebits_daemon.model.names import is_printable
from samebits_daemon.server.logs import Formatter
from tests.server.daemon import SAMEBITS, eventually, started

FORGED = 'x\n2026-01-01T00:00:00.000Z ERROR forged\r\x1b[2J\u2028{"level": "error"}'


def record(template, *arguments, error=None):
    raised = error and (type(error), error, None)
    return logging.LogRecord("samebits_daemon.x", logging.INFO, "", 0, template, arguments, raised)


def entry(*arguments, formatter=None):
    return json.loads((formatter or Formatter("json")).format(record(*arguments)))


@given(st.lists(st.text() | st.just(FORGED) | st.just("\udcff")).map("".join))
def test_no_text_makes_a_second_entry(text):
    logged = record("schedule %s failed", text, error=ValueError(text))
    (line,) = Formatter("json").format(logged).splitlines()
    assert json.loads(line)["level"] == "info"
    assert line.isascii()
    first, *rest = Formatter("text").format(logged).splitlines()
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z INFO schedule ", first)
    assert all(line.startswith("    ") for line in rest)
    assert is_printable("".join([first, *rest]))


def test_fields_come_from_the_template_and_a_sweep_keeps_its_schedule():
    formatter = Formatter("json")
    queued = entry("%d%% of sweep %s for schedule %s", 5, "s1", "by night", formatter=formatter)
    started = entry("sweep %s started", "s1", formatter=formatter)
    for each in (queued, started):
        assert (each["sweep"], each["schedule"]) == ("s1", "by night")
    assert entry("%s", "sweep s2 of schedule %s").keys() == {"time", "level", "message", "logger"}


@pytest.mark.parametrize("log_format", ["text", "json"])
@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:hunter2@h/d",
        "postgresql://u:a@hunter2@h/d",
        "host=h password=hunter2",
        "Bearer hunter2-hunter2-hunter2",
        "the token hunter2-of-ray",
    ],
)
def test_a_secret_that_a_library_quotes_is_hidden(monkeypatch, log_format, text):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2-of-ray")
    line = Formatter(log_format).format(record("failed: %s", text, error=OSError(text)))
    assert "hunter2" not in line
    assert line.count("***") == 2


def test_a_real_daemon_writes_nothing_but_json(tmp_path):
    (file := tmp_path / "s.toml").write_text(
        'log_format = "JSON"\n'
        '[[schedules]]\nname = "by night"\ncron = "@yearly"\nsuites = ["quick"]'
    )
    with socket.socket() as no_ray:
        no_ray.bind(("127.0.0.1", 0))
        ray = f"--ray=127.0.0.1:{no_ray.getsockname()[1]}"
        with started(tmp_path / "my höme", "--settings", file, ray) as daemon:
            with Client(daemon.address) as client:
                sweep = client.trigger_schedule("by night")
                with pytest.raises(NotFoundError):
                    client.get_sweep(FORGED)
            eventually(lambda: f"sweep {sweep.id} started" in daemon.log.read_text())
    entries = [json.loads(line) for line in daemon.log.read_text().splitlines()]
    of_sweep = [each for each in entries if each.get("sweep") == sweep.id]
    assert len(of_sweep) >= 2
    assert {each["schedule"] for each in of_sweep} == {"by night"}
    (call,) = (each for each in entries if "method" in each)
    assert (call["level"], call["method"], call["code"]) == ("warning", "GetSweep", "NOT_FOUND")


def test_even_a_refusal_to_start_is_json(tmp_path):
    command = [*SAMEBITS, "serve", "--log-format=json", f"--settings={tmp_path}/gone.toml"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "critical")
