"""Runs the real `samebits` command on scripts, as a user does."""

import json
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

BIN = Path(sys.executable).parent


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    return inherited | {"PATH": f"{BIN}:{os.environ['PATH']}", "COLUMNS": "200"} | variables


def run(folder, *words, status=0, stdin=None, **variables):
    done = subprocess.run(
        list(map(str, words)),
        cwd=folder,
        env=environment(**variables),
        stdin=stdin or subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, f"{words}\n{done.stdout}{done.stderr}"
    return done


def samebits(folder, *words, **options):
    return run(folder, "samebits", *words, **options)


def answer(folder, command, *words, **options):
    return json.loads(samebits(folder, command, "--json", *words, **options).stdout)


def record(folder, name, *words, options=(), **more):
    return samebits(folder, "record", "-o", name, *options, "--", "python", *words, **more)


def write(folder, name, text):
    (folder / name).write_text(textwrap.dedent(text).lstrip())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
