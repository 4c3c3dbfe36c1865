import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Shell:
    """Runs the real command, with a home and a temporary folder of its own."""

    folder: Path

    @property
    def home(self):
        return self.folder / "state"

    @property
    def temporary(self):
        return self.folder / "tmp"

    def start(self, *arguments, env=None, python=(), **options):
        self.temporary.mkdir(exist_ok=True)
        looks = ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
        variables = {name: value for name, value in os.environ.items() if name not in looks}
        variables |= {"SAMEBITS_HOME": str(self.home), "TMPDIR": str(self.temporary)}
        return subprocess.Popen(
            [sys.executable, *python, "-m", "samebits_daemon", *arguments],
            cwd=self.folder,
            env=variables | (env or {}),
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    def __call__(self, *arguments, status=0, **options):
        with self.start(*arguments, **options) as process:
            out, err = process.communicate()
        assert process.returncode == status, (out, err)
        assert "Traceback" not in (err or "")
        return subprocess.CompletedProcess(arguments, status, out, err)

    def imported(self, *arguments):
        """The top-level packages that the command's own process imports."""
        lines = self(*arguments, python=("-X", "importtime")).stderr.splitlines()
        names = (line.rpartition("|")[2].strip() for line in lines if "import time:" in line)
        return {name.partition(".")[0] for name in names}


@pytest.fixture
def samebits(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One shell, and so one store, for a whole module."""
    return Shell(tmp_path_factory.mktemp("shell"))
