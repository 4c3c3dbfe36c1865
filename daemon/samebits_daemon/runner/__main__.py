"""The runner's loop. `samebits_daemon.messages` describes the conversation."""

import ctypes
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec import msgpack

from samebits_daemon.messages import BEGUN, Result, Setup, Task
from samebits_daemon.messages.fork_server import OPTION
from samebits_daemon.runner.fork_server import serve_forks
from samebits_daemon.runner.torch_import import importing

_PR_SET_PDEATHSIG = 1


def main() -> None:
    _end_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    *options, last = sys.argv[1:]
    del sys.argv[1:]  # a workload file may parse the arguments
    descriptor = int(last)
    with suppress(EOFError, ConnectionError):
        if options[:1] == [OPTION]:
            descriptor = serve_forks(socket.socket(fileno=descriptor), options[1:])
            _end_with_parent()
        os.set_inheritable(descriptor, False)
        _serve(Connection(descriptor), output=os.dup(2))  # a workload may redirect its own
    os._exit(0)  # without waiting for threads that a workload left running


def _end_with_parent() -> None:
    """A runner that hangs in native code would never notice its connection close."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _serve(connection: Connection, output: int) -> None:
    with importing():
        from samebits_daemon.runner.worker import Worker

    def send(finish: Callable[[], Result]) -> None:
        connection.send_bytes(msgpack.encode(finish()))

    setup = msgpack.decode(connection.recv_bytes(), type=Setup)
    worker = Worker(setup)
    # A card goes on to the next task meanwhile. A CPU's cores belong to the op under test.
    overlaps = setup.device is not None and setup.device.vendor != "cpu"
    sent: Future[None] | None = None
    with ThreadPoolExecutor(1, "samebits-hashing") as hashing:
        for task in _tasks(connection, setup):
            os.write(output, BEGUN)
            finish, retire = worker.perform(task)
            if sent is not None:
                sent.result()
            if overlaps:
                sent = hashing.submit(send, finish)
            else:
                send(finish)
            del finish  # and the outputs that it holds
            if retire:
                return


def _tasks(connection: Connection, setup: Setup) -> Iterator[Setup | Task]:
    yield setup
    decoder = msgpack.Decoder(list[Task])
    while True:
        yield from decoder.decode(connection.recv_bytes())


if __name__ == "__main__":
    main()
