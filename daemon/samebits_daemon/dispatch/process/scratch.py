"""Cleans up a temporary folder and child processes, even if their owner is killed.

A process cannot clean up after SIGKILL, so a second process, the janitor, waits for their shared
socket to close. The janitor is this file run as a script, so it imports only the standard library.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

KILL_SECONDS = 10.0  # a process that is stuck inside a device driver may never die


class Scratch:
    def __init__(self, parent: str | None = None, *, detached: bool = False) -> None:
        """Use `detached` if the owner's children are killed with it: the janitor then forks."""
        self.folder = Path(tempfile.mkdtemp(prefix="samebits-", dir=parent)).absolute()
        self._socket, theirs = socket.socketpair()
        try:
            self._janitor = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, self.folder, *["detach"] * detached],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        except OSError:
            self._socket.close()
            self.folder.rmdir()
            raise
        finally:
            theirs.close()
        if detached:
            self._janitor.wait()

    def watch(self, leader: int) -> None:
        """Have this process's group, or session, killed if the owner dies."""
        self._tell(leader)

    def forget(self, leader: int) -> None:
        self._tell(-leader)

    def _tell(self, number: int) -> None:
        with suppress(OSError):  # the work can go on without a janitor
            self._socket.sendall(b"%d\n" % number)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._socket, suppress(OSError, subprocess.TimeoutExpired):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(KILL_SECONDS)
            self._socket.recv(1)  # returns when the janitor has gone
            self._janitor.wait(KILL_SECONDS)


def group_members(leaders: Collection[int]) -> list[int]:
    """Return the live processes in the groups and sessions of these leaders."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, _, group, session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z" and (int(group) in leaders or int(session) in leaders):
                found.append(int(entry.name))
    return found


def kill_group_members(leaders: Collection[int]) -> None:
    deadline = time.monotonic() + KILL_SECONDS
    while leaders and (living := group_members(leaders)) and time.monotonic() < deadline:
        for pid in living:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _janitor(folder: str, detach: bool) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if detach and os.fork():
        return
    leaders: set[int] = set()
    with suppress(OSError):
        for leader in map(int, sys.stdin):
            if leader > 0:
                leaders.add(leader)
            else:
                leaders.discard(-leader)
    kill_group_members(leaders)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _janitor(sys.argv[1], detach=len(sys.argv) > 2)
