"""The last release's source, so that a benchmark can run it beside today's."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "c18b71c"


@cache
def _unpacked():
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder.name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder.name], check=True)
    return folder


def checkout():
    """Its folder, which lasts as long as this process."""
    return Path(_unpacked().name)


def importing_from(source):
    """The variables that make a Python import samebits from this checkout."""
    return {"PYTHONPATH": os.pathsep.join([f"{source}/daemon", f"{source}/clients/python"])}
