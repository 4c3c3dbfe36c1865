"""A runner as a process that can be waited for, whether we started it or a fork server did."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

Change = tuple[int, int]  # `si_code` and `si_status`


class Child(Protocol):
    """It leads a process group of its own."""

    @property
    def pid(self) -> int: ...

    def waitid(self, options: int) -> Change | None:
        """Like `os.waitid`. Raises ChildProcessError if its parent no longer has it."""


# Starts a runner, given the descriptors of its connection and of its output.
Start = Callable[[int, int], Child]


@dataclass(frozen=True)
class _OwnChild:
    process: subprocess.Popen[bytes]

    @property
    def pid(self) -> int:
        return self.process.pid

    def waitid(self, options: int) -> Change | None:
        change = os.waitid(os.P_PID, self.pid, options | os.WNOWAIT)
        if change and not options & os.WNOWAIT:
            self.process.wait()
        return change and (change.si_code, change.si_status)


def spawn(
    command: Sequence[str], environment: Mapping[str, str], connection: int, output: int
) -> Child:
    """The kernel kills the runner when the thread that called this ends."""
    return _OwnChild(
        subprocess.Popen(
            [*command, str(connection)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[connection],
            env=environment,
            process_group=0,
        )
    )
