"""A small tmpfs in a mount namespace of its own, which can be filled to the last byte."""

import errno
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class SmallDisk:
    prefix: list[str]  # of a command that is to see it
    outside: Path  # its top, for any other process

    def fill(self, but=0):
        with (self.outside / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            filler.truncate(filler.tell() - but)

    def free(self):
        (self.outside / "filler").unlink()


@contextmanager
def small_disk(folder, mebibytes=16):
    folder.mkdir(exist_ok=True)
    as_root = os.getuid() == 0
    script = f'mount -t tmpfs -o size={mebibytes}m small "$0" && echo && exec cat'
    command = ["unshare", "--mount", *["--map-root-user"] * (not as_root), "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, folder], text=True, **pipes) as holder:
        if not holder.stdout.readline():
            refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            refuse(f"cannot mount a tmpfs here: {holder.stderr.read().strip()}")
        prefix = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={Path.cwd()}"]
        prefix += ["--user", "--preserve-credentials"] * (not as_root)
        yield SmallDisk(prefix, Path(f"/proc/{holder.pid}/root{folder}"))
