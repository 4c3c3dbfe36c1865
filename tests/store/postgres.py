"""A real PostgreSQL of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3cret-word"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._names = (f"samebits{number}" for number in count())
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        access = ["--username=tester", "--pwfile=password", "--auth=password"]
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *access)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True)
        assert done.returncode == 0, done.stderr

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -F"
        self._run("pg_ctl", "start", "--log=log", "--timeout=300", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast", "--timeout=300")

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    @contextmanager
    def empty(self):
        """The URL of an empty store. It is a schema, which is far quicker made than a database."""
        name = next(self._names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        yield self.url(f"postgres?options=-csearch_path%3D{name}")


@contextmanager
def running_postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb")
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(Path(found[0]).parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
