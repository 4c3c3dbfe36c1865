"""A daemon's server in a child process that can be killed, without the cost of Ray.

As a program, it is that child: `python -m tests.faults.daemons FOLDER ADDRESS`.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from samebits import Inventory
from samebits_daemon import messages as m
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.server.daemon import running
from samebits_daemon.server.settings import Settings
from samebits_daemon.store import Store, default_home
from tests.server.daemon import SAMEBITS, eventually
from tests.store.test_suspects import Scripted

ROOT = Path(__file__).parents[2]
# On three scripted nodes, the first config's six observations end and the second's can be held up.
TWO_CONFIGS = {"configs": ("default", "deterministic"), "processes": 1}


class Steered(Scripted):
    """Scripted nodes that obey the files `hold` and `lethal`, and list their work in `ran`."""

    def __init__(self, store, folder, torch=None, **script):
        super().__init__(store, **script)
        self.folder, self.torch, self.held = folder, torch or {}, set()

    def discover(self):
        devices = super().discover().devices
        return Inventory(
            devices=tuple(replace(d, torch=self.torch.get(d.node, d.torch)) for d in devices)
        )

    def start(self, job, *_):
        started = super().start(job)
        if isinstance(job.tasks[0], m.Observe):
            with (self.folder / "ran").open("a") as ran:
                print(job.device.node, *job.flags, file=ran)
            if (self.folder / "lethal").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            self.held |= {started} if job.flags else set()
        return started

    def poll(self, job):
        if job in self.held and (self.folder / "hold").exists():
            time.sleep(0.05)
            return m.Batch((), {}, done=False)
        return super().poll(job)

    def close(self):
        pass


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


class Child:
    """It can be started again and again, on one address and home."""

    def __init__(self, folder, prefix=(), url="", environment=None):
        self.folder, self.home, self.address = folder, folder / "home", free_address()
        self.log, self.process, self._prefix = folder / "log", None, list(prefix)
        self._own = {"SAMEBITS_HOME": str(self.home), "SAMEBITS_STORE_URL": url}
        self._own |= environment or {}

    def spawn(self, *command, **options):
        return subprocess.Popen(
            [*self._prefix, *map(str, command)],
            env=os.environ | self._own,
            cwd=ROOT,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    def command(self, *arguments):
        """Another samebits in the same home. Gives its status, output and errors."""
        with self.spawn(*SAMEBITS, *arguments) as process:
            said = process.communicate()
        return process.returncode, *said

    def start(self, settings=None, **script):
        """With `real`, its fleet is this machine. Else `script` is for `Steered`."""
        (self.folder / "daemon.json").write_text(json.dumps([settings or {}, script]))
        self.launch(sys.executable, "-m", "tests.faults.daemons", self.folder, self.address)

    def launch(self, *command):
        """Returns once it has printed a line, or has died."""
        with self.log.open("a") as log:
            self.process = self.spawn(*command, stderr=log)
        with self.process.stdout as output:
            output.readline()

    def end(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(120)

    def held_sweep(self, client):
        """One that has recorded half of its observations, and goes on after `release`."""
        (self.folder / "hold").touch()
        sweep = client.start_sweep(**TWO_CONFIGS)
        eventually(lambda: len(list(client.list_observations(sweep.id))) == 6)
        return sweep

    def release(self):
        (self.folder / "hold").unlink()

    def ran(self):
        return (self.folder / "ran").read_text().splitlines()


@contextmanager
def child(folder, **options):
    daemon = Child(folder, **options)
    try:
        yield daemon
    finally:
        if daemon.process:
            daemon.end()
            print(daemon.log.read_text())


def ended(client, sweep):
    *_, last = client.watch_sweep(sweep.id)
    return last


def _serve(folder, address):
    logging.basicConfig(level=logging.INFO)
    settings, script = json.loads((folder / "daemon.json").read_text())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Store(default_home()) as store:
        real = script.pop("real", False)
        fleet = LocalFleet(store.tensors) if real else Steered(store, folder, **script)
        with running(Settings(listen=address, http="127.0.0.1:0", **settings), store, fleet):
            print(flush=True)
            while True:
                time.sleep(0.1)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
