"""`samebits-sweep-worker`, with the daemon's own metrics and a worker that only sleeps."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from prometheus_client import generate_latest

from samebits_daemon.server.metrics.daemon import DaemonCollector
from samebits_daemon.store import Store
from tests.deploy.shipped import DEPLOY

IDLE, QUEUED, RUNNING, DOWN = (0, 0), (1, 0), (0, 1), None


@contextmanager
def daemon(folder, states):
    """It gives one state at each request, and stays in the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if state := states.pop(0) if states[1:] else states[0]:
                counts = dict(zip(["queued", "running"], state, strict=True))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(generate_latest(DaemonCollector(store, lambda: counts)))

    with Store(folder) as store, HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("states", "wait", "status", "said"),
    [
        ([*[IDLE] * 8, *[QUEUED] * 8, RUNNING, *[DOWN] * 8, RUNNING, IDLE], 300, 0, "has ended"),
        ([IDLE], 0.1, 0, "No sweep began"),
        ([RUNNING, DOWN], 0.1, 1, "does not answer"),
    ],
)
def test_a_worker_stays_for_a_whole_sweep_and_no_longer(tmp_path, states, wait, status, said):

    with daemon(tmp_path, states) as address:
        done = run(address, f"--wait={wait}", "sleep", "1000")  # if it is left, the pipe stays open
    assert (done.returncode, said in done.stdout, len(states)) == (status, True, 1), done.stdout


def test_a_ray_worker_that_dies_fails_its_pod(tmp_path):
    with daemon(tmp_path, [RUNNING]) as address:
        done = run(address, "sh", "-c", "exit 0")
    assert (done.returncode, done.stdout) == (1, "the Ray worker ended with status 0\n")


def run(address, *arguments):
    command = [DEPLOY / "samebits-sweep-worker", f"--daemon={address}", "--linger=0.04", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([sys.executable, *command], text=True, timeout=100, **streams)
