"""Runs a command that samebits suggested, as a user would paste it into a shell."""

import os
import subprocess
import sys
from pathlib import Path


def run_as_printed(line, folder, variables=None):
    """Returns its standard output. It must exit with 0."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | (variables or {})
    done = subprocess.run(
        ["sh", "-c", line], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, (line, done.stdout, done.stderr)
    return done.stdout
