"""The soak's daemon, Ray cluster, disk and database, and the harm that can be done to them."""

import json
import secrets
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest

from samebits import Client, UnavailableError
from tests.dispatch.cluster import user_cluster
from tests.dispatch.jobs import gone
from tests.faults.daemons import Child, free_address
from tests.faults.small_disk import small_disk
from tests.server.daemon import SAMEBITS, eventually, fetch, series

STEPS = [f"step{number:02}" for number in range(12)]
SUITE = """
import ctypes, json, os, pathlib, signal, time
import samebits, torch

folder = pathlib.Path({folder!r})

def misbehave(name):
    place = os.environ["NODE_NAME"] + " " + name
    if fault := json.loads((folder / "orders").read_text()).get(place):
        (folder / "obeyed" / place).touch()
        if fault == "runner segfaults":
            ctypes.string_at(0)
        if fault == "runner hangs":
            ctypes.PyDLL(None).pause()
        if fault == "runner is stopped":
            os.kill(os.getpid(), signal.SIGSTOP)
        eaten = [b"x" * (64 << 20) for _ in range(12)]
        time.sleep(1)  # and then it would end ok

def declare(name, offset):
    @samebits.workload(inputs=lambda: (torch.arange(256.0) + offset,), name=name)
    def step(x):
        if not torch.are_deterministic_algorithms_enabled():  # as for trials and references
            misbehave(name)
            time.sleep(0.04)
        return x / 3 + (name == "wrong" and x.dtype == torch.float32)

for number, name in enumerate([*{steps}, "wrong"]):
    declare(name, {salt} + number)
"""


class Cluster:
    """A head and its workers, on loopback. It comes back on the same port."""

    def __init__(self):
        self.address = free_address()
        self.access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.workers, self._stopped, self._names = {}, [], (f"node{n}" for n in count(1))
        self._stack = ExitStack()

    def start(self):
        variables = self.access | {"RAY_health_check_timeout_ms": "2000"}
        port = int(self.address.rpartition(":")[2])
        self._ray = self._stack.enter_context(
            user_cluster(variables=variables, gcs_server_port=port)
        )
        self.workers = {}
        self.add()

    def close(self):
        self._stack.close()

    def add(self):
        name = next(self._names)
        self.workers[name] = psutil.Process(self._ray.add_node(name))

    def drop(self, how=signal.SIGKILL):
        """The oldest worker. Gives its name."""
        if not self.workers:
            self.add()
        name = next(iter(self.workers))
        (raylet := self.workers.pop(name)).send_signal(how)
        self._stopped.append(raylet)
        return name

    def restore(self):
        while len(self.workers) > 1:
            self.drop()
        while self._stopped:
            with suppress(psutil.NoSuchProcess):
                self._stopped.pop().kill()
        if not self.workers:
            self.add()


class Rig:
    """Each fault's method gives the nodes that may lose work by it."""

    def __init__(self, folder, cluster, disk, postgres, url, temporary, chance):
        self.folder, self.cluster, self.chance = folder, cluster, chance
        self._disk, self._postgres, self._temporary = disk, postgres, temporary
        own = cluster.access | {"TMPDIR": str(temporary)}
        self.daemon, self._http = Child(folder, disk.prefix, url, own), free_address()
        self.client = Client(self.daemon.address, reconnect_seconds=300)
        (folder / "obeyed").mkdir()
        (folder / "settings.toml").write_text(
            'suites = ["soak.py"]\nreference_device = "head"\n'
            f'[ray]\naddress = "{cluster.address}"\nsettle_seconds = 1\n'
        )
        self.new_inputs()

    def new_inputs(self):
        """So that results are read again: each pair of digests is measured only once."""
        salt, self._since = self.chance.randrange(1000), time.time()
        source = SUITE.format(folder=str(self.folder), steps=STEPS, salt=salt)
        (self.folder / "soak.py").write_text(source)

    def order(self, orders):
        for file in (self.folder / "obeyed").iterdir():
            file.unlink()
        (self.folder / "orders").write_text(json.dumps(orders))

    def obeyed(self):
        return {file.name for file in (self.folder / "obeyed").iterdir()}

    def start(self):
        options = ("--listen", self.daemon.address, "--http", self._http)
        self.daemon.launch(
            *SAMEBITS, "serve", "--settings", self.folder / "settings.toml", *options
        )
        eventually(self._answers)

    def _answers(self):
        with suppress(UnavailableError):
            return list(self.client.list_sweeps(limit=1)) is not None

    def restore(self):
        def whole():
            time.sleep(0.2)
            return [n for _, n in series(fetch(f"http://{self._http}/metrics"), "ray_nodes")] == [2]

        self.cluster.restore()
        eventually(whole, 300)

    def stop(self, how):
        children = psutil.Process(self.daemon.process.pid).children(recursive=True)
        assert self.daemon.end(how) == (-how if how == signal.SIGKILL else 0)
        eventually(lambda: gone(*(each.pid for each in children)), 30)
        eventually(lambda: not list(self._temporary.glob("samebits-*")), 30)

    def daemon_is_killed(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()

    def daemon_gets_sigterm_or_sigint(self):
        self.daemon_is_killed(self.chance.choice([signal.SIGTERM, signal.SIGINT]))

    def second_daemon(self):
        listen, cause = self.chance.choice(
            [("127.0.0.1:0", "another daemon is serving"), (self.daemon.address, "already in use")]
        )
        status, _, errors = self.daemon.command("serve", "--listen", listen, "--http=127.0.0.1:0")
        assert (status, cause in errors) == (2, True), errors

    def node_is_killed(self):
        return {self.cluster.drop()}

    def node_freezes(self):
        return {self.cluster.drop(signal.SIGSTOP)}

    def node_joins(self):
        self.cluster.add()

    def head_is_killed(self):
        (head,) = (p for p in psutil.Process().children(True) if p.name() == "gcs_server")
        head.kill()
        time.sleep(1)
        assert self._answers()
        self.cluster.close()
        self.cluster.start()
        return {"*"}

    def disk_is_full(self):
        self._disk.fill()
        time.sleep(1.5)
        assert self._answers()
        self._disk.free()
        return {"*"}

    def database_is_away(self):
        self._postgres.stop()
        with pytest.raises(UnavailableError, match="cannot use the store"):
            self.client.get_sweep("latest")
        time.sleep(0.5)
        self._postgres.start()

    def tensor_is_damaged(self):
        """An input, a result or a reference: a bit is flipped, or its file is cut or deleted."""
        while True:
            files = sorted((self._disk.outside / "tensors").glob(f"??/{'?' * 32}"))
            with suppress(FileNotFoundError):
                recent = [each for each in files if each.stat().st_mtime >= self._since]
                victim = self.chance.choice(recent or files)
                blob = bytearray(victim.read_bytes() or b"\0")
                place, how = self.chance.randrange(len(blob)), self.chance.random()
                blob[place] ^= 1 << self.chance.randrange(8)
                if how < 0.15:
                    victim.unlink()
                else:
                    victim.write_bytes(blob[:place] if how < 0.3 else blob)
                return


@contextmanager
def rig(folder, cluster, chance, postgres=None):
    """Its home is on a small disk, and so are its records unless they are in `postgres`."""
    folder.mkdir()
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk(folder / "home", 32))
        url = stack.enter_context(postgres.empty()) if postgres else ""
        # Short, since Ray's sockets may go below it.
        temporary = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="", dir="/tmp")))
        made = Rig(folder, cluster, disk, postgres, url, temporary, chance)
        stack.enter_context(made.client)
        made.start()
        try:
            yield made
            made.stop(signal.SIGTERM)
        except BaseException:
            print(made.daemon.log.read_text()[-6000:])
            raise
        finally:
            made.daemon.end()
    assert "Traceback" not in made.daemon.log.read_text(), made.daemon.log.read_text()
