"""What a runner prints, sorted by the task that was running."""

from collections import defaultdict

from samebits_daemon.dispatch.process.exit_reasons import TAIL_BYTES, fallbacks
from samebits_daemon.messages import BEGUN

_OVERLAP_BYTES = 512  # a warning may straddle two chunks


class RunnerOutput:
    """Splits the output at the `BEGUN` markers. Tasks are numbered from 0, which is the setup."""

    def __init__(self) -> None:
        self.running = -1  # the last task that was begun
        self.tail = b""  # the end of that task's output, without any from earlier tasks
        self._fell_back: dict[int, dict[str, None]] = defaultdict(dict)
        self._unsure = b""  # may be the first part of a marker

    def add(self, chunk: bytes) -> None:
        *ended, last = (self._unsure + chunk).split(BEGUN)
        for output in ended:
            self._note(output)
            self.running += 1
            self.tail = b""
        at = last.rfind(BEGUN[:1], -len(BEGUN))
        self._unsure = last[at:] if at >= 0 and BEGUN.startswith(last[at:]) else b""
        self._note(last.removesuffix(self._unsure))

    def take_fallbacks(self, task: int) -> list[str]:
        """The ops of that task that ran on the CPU."""
        return list(self._fell_back.pop(task, ()))

    def _note(self, output: bytes) -> None:
        if output:
            if ops := fallbacks(self.tail[-_OVERLAP_BYTES:] + output):
                self._fell_back[self.running] |= dict.fromkeys(ops)
            self.tail = (self.tail + output[-TAIL_BYTES:])[-TAIL_BYTES:]
