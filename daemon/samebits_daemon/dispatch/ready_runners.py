"""Starts several of a CPU's fresh runners together, where importing the suite is slow.

An import uses one core, and a check uses them all. So the runners import side by side, and only
then run their checks, one runner at a time and with nothing beside it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from samebits_daemon.dispatch.fleet import Node, NodeLostError
from samebits_daemon.messages import Job, Load
from samebits_daemon.model.flags.values import Flags


@dataclass
class ReadyRunner:
    wanted: tuple[Flags, int | None]  # its flags, and its number among the processes
    job: str
    read_back: Flags = field(default_factory=dict)


class ReadyRunners:
    """For one device. `upcoming` describes each runner that will be asked for, in order."""

    def __init__(self, node: Node, upcoming: Sequence[tuple[Flags, int]], together: int) -> None:
        self._node, self._together = node, together
        self._upcoming: list[tuple[Flags, int | None]] = list(upcoming)
        self._started: list[ReadyRunner] = []

    def take(self, job: Job, stopped: Callable[[], bool]) -> ReadyRunner | None:
        """Return a runner that has imported the job's suites, and has done nothing else."""
        wanted = (job.flags, job.process)
        if all(each.wanted != wanted for each in self._started):
            if wanted not in self._upcoming:
                return None
            self.close()  # those that were not needed after all
            del self._upcoming[: self._upcoming.index(wanted)]
            self._start_next(job, stopped)
        found = next(each for each in self._started if each.wanted == wanted)
        self._started.remove(found)
        return found

    def close(self) -> None:
        while self._started:
            with suppress(NodeLostError):
                self._node.finish(self._started.pop().job)

    def _start_next(self, job: Job, stopped: Callable[[], bool]) -> None:
        loading = replace(
            job, tasks=tuple(map(Load, job.suites)), keep_alive=True, observes_later=True
        )
        for flags, process in self._upcoming[: self._together]:
            started = self._node.start(replace(loading, flags=dict(flags), process=process))
            self._started.append(ReadyRunner((flags, process), started))
        del self._upcoming[: self._together]
        # If an import fails, the job gives that result to each of the tasks that follow.
        for runner in self._started:
            while not stopped():
                batch = self._node.poll(runner.job)
                runner.read_back = runner.read_back or batch.flags
                if batch.done:
                    break
