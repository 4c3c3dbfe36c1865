"""The runner's loop. `samebits_daemon.messages` describes the conversation."""

import ctypes
import gc
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

from msgspec import msgpack

from samebits_daemon.messages import Setup, Task

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # A runner that hangs in native code would never notice its connection close.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = int(sys.argv.pop(1))  # a workload file may parse the arguments
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)

    # Loading torch takes seconds, a third of them spent looking for garbage where there is none.
    gc.disable()
    from samebits_daemon.runner.worker import Worker

    gc.freeze()
    gc.enable()

    decoder: msgpack.Decoder[Task] = msgpack.Decoder(Task)
    try:
        setup = msgpack.decode(connection.recv_bytes(), type=Setup)
        worker = Worker(setup)
        result = worker.perform(setup)
        while True:
            connection.send_bytes(msgpack.encode(result))
            result = worker.perform(decoder.decode(connection.recv_bytes()))
    except (EOFError, ConnectionError):
        os._exit(0)  # without waiting for threads that a workload left running


if __name__ == "__main__":
    main()
