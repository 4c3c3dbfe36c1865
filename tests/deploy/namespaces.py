"""Namespaces for a test's servers. Nothing that runs there can reach the network or outlive it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from tests.deploy.shipped import ROOT, lacking, output

TOOLS = ROOT / "dist/deploy"
# Process 1 reaps orphans until its input closes, and then the kernel ends all the others.
_INIT = "import signal as s, sys; s.signal(s.SIGCHLD, s.SIG_IGN); print(); sys.stdin.read()"
_SET_UP = (
    'ip link set lo up && mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
)


def require_tools():
    if os.getuid() or not (TOOLS / "wheels/.complete").exists():
        lacking("root, and what `make test-deploy` installs")


@dataclass
class Namespace:
    prefix: list[str]  # goes before a command that is to run inside

    def __call__(self, *command, **options):
        return output(*self.prefix, *command, **options)

    def run(self, *command, **options):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True, **options)

    def start(self, *command, log, **options):
        """Starts a server, which ends with the namespace."""
        self("sh", "-c", '"$@" >"$0" 2>&1 &', log, *command, stdin=subprocess.DEVNULL, **options)


@contextmanager
def namespace():
    require_tools()
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, "sh", "-c", _SET_UP, "-", sys.executable]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "-uc", _INIT], **pipes) as process:
        assert process.stdout.readline(), "the namespaces could not be made"
        own = f"/proc/{process.pid}/ns"
        entered = [f"--net={own}/net", f"--mount={own}/mnt", f"--pid={own}/pid_for_children"]
        yield Namespace(["nsenter", *entered, f"--wdns={ROOT}"])
