"""Runs the real command, and reads its JSON."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

PLUGIN = Path(__file__).with_name("plugin")


def simulated(*cards):
    """The variables that give torch a `sim` device with these cards."""
    return {"PYTHONPATH": str(PLUGIN), "SIM_CARDS": ",".join(cards)}


def samebits(*arguments, environment=None):
    done = subprocess.run(
        [sys.executable, "-m", "samebits_daemon", *map(str, arguments)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    found = json.loads(done.stdout) if done.stdout.startswith("{") else {}
    lists = {
        key: [SimpleNamespace(**item) for item in value]
        for key, value in found.items()
        if key in ("devices", "findings", "observations", "unreached")
    }
    return SimpleNamespace(status=done.returncode, errors=done.stderr, **found | lists)
