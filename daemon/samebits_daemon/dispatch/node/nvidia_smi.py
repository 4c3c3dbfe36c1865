"""Asks NVIDIA's driver what torch cannot tell. A card that hangs blocks only the child process."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress

_SECONDS = 10.0
# Slurm's hooks have no PATH. GKE and WSL keep the driver's programs in folders of their own.
_FOLDERS = "/usr/bin:/usr/local/bin:/usr/local/nvidia/bin:/usr/lib/wsl/lib"


def nvidia_smi(environment: Mapping[str, str], *arguments: str) -> str:
    """Return what it prints, even if it fails over one card. Empty if it is missing or hangs."""
    path = os.pathsep.join(filter(None, (environment.get("PATH"), _FOLDERS)))
    if program := shutil.which("nvidia-smi", path=path):
        with suppress(OSError):
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
            )
            try:
                return process.communicate(timeout=_SECONDS)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                process.kill()  # and no wait: a process that is stuck in the driver never ends
    return ""
