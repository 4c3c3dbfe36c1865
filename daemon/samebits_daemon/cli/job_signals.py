"""Passes signals on to a job that samebits has launched."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import Popen

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def signals_passed_on(process: "Popen[bytes]") -> Iterator[None]:
    """The job decides what a signal means. Slurm, for example, warns it with one."""

    def pass_on(number: int, _: object) -> None:
        with suppress(OSError), Path("/dev/tty").open() as terminal:
            if number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return  # the terminal has sent it to the job too
        process.send_signal(number)

    heeded = [each for each in _PASSED_ON if signal.getsignal(each) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
