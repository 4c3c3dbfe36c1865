"""Imports torch once, and forks runners. `messages.fork_server` describes the conversation."""

import importlib
import os
import signal
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from samebits_daemon.messages.fork_server import PACKET_BYTES, Fork, Wait
from samebits_daemon.runner.torch_import import importing

ALWAYS_IMPORTED = (
    "samebits_daemon.runner.worker",
    "numpy.random",  # every runner seeds it
    "torch.fx.experimental.symbolic_shapes",  # torch imports it in the first backward pass
)


def serve_forks(agent: socket.socket, modules: Sequence[str]) -> int:
    """Return only in a forked runner, with the descriptor of its connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, no runner could be waited for
    with importing():
        for name in (*ALWAYS_IMPORTED, *modules):
            importlib.import_module(name)
    if _has_opened_a_device() or _has_threads():
        raise EOFError
    answer: object = os.getpid()
    while True:
        agent.send(msgpack.encode(answer))
        packet, descriptors, _, _ = socket.recv_fds(agent, PACKET_BYTES, 2)
        if not packet:
            raise EOFError
        request = msgpack.decode(packet, type=Fork | Wait)
        if isinstance(request, Wait):
            answer = _wait(request)
        elif answer := os.fork():
            os.setpgid(answer, answer)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            agent.close()
            return _become_runner(request, *descriptors)


def _wait(request: Wait) -> tuple[int, int] | None:
    with suppress(ChildProcessError):  # raised if an ended runner is asked whether it has stopped
        if change := os.waitid(os.P_PID, request.pid, request.options):
            return change.si_code, change.si_status
    return None


def _become_runner(request: Fork, connection: int, output: int) -> int:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(request.folder)
    os.environb.update(request.variables)
    importlib.invalidate_caches()  # a module may have been written since the server started
    return connection


def _has_opened_a_device() -> bool:
    """A driver that an import has started does not work in a forked process."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # the listing's own
            if int(descriptor.name) > 2 and stat.S_ISCHR(descriptor.stat().st_mode):
                return True
    return False


def _has_threads() -> bool:
    """A forked process lacks them, and may wait for them for ever, as OpenMP does."""
    if not (child := os.fork()):  # numpy's BLAS ends its threads at a fork, so they do not count
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").iterdir())) > 1
