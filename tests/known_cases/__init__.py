"""Real behaviour of torch on a CPU, and the verdict that samebits must reach on each."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).parent / "workloads"


def in_plain_torch(code, **environment):
    """What the code prints, run beside the workload files without samebits' machinery."""
    done = subprocess.run(
        [sys.executable, "-c", f"import torch\nfrom seeded import *\n{code}"],
        cwd=WORKLOADS,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.strip()


def given(fact, code):
    """Skip unless the code prints True: the fact depends on the processor or on torch."""
    if in_plain_torch(code) != "True":
        pytest.skip(f"plain torch does not show here that {fact}")
