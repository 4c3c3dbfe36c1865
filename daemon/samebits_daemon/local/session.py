"""Opens a fleet with no daemon: this machine, or a Ray cluster."""

import atexit
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from samebits_daemon.local import extras

if TYPE_CHECKING:
    from samebits.records import SweepRequest
    from samebits_daemon.dispatch.fleet import Fleet
    from samebits_daemon.dispatch.process.runner_starter import RunnerStarter
    from samebits_daemon.tensors.blob_store import BlobStore


def require_fleet(ray: str | None) -> None:
    extras.require("daemon" if ray else "runner")


def fleet(ray: str | None, tensors: "BlobStore", pythons: Sequence[str]) -> "closing[Fleet]":
    """This machine, or a Ray cluster."""
    from samebits_daemon.dispatch.process.interpreters import parse_interpreters

    interpreters = parse_interpreters(pythons)
    if ray:
        from samebits_daemon.dispatch.ray.fleet import RayFleet

        return closing(RayFleet(ray, interpreters=interpreters))
    from samebits_daemon.dispatch.local_fleet import LocalFleet

    return closing(LocalFleet(tensors, interpreters, starter()))


def warm_up(request: "SweepRequest") -> None:
    """Begin the imports that this machine's probe and CPU will need, while we do our own."""
    from samebits.records import Device
    from samebits_daemon.dispatch.node.launches import launch_for

    cpu = Device(id="", node="", vendor="cpu", model="", torch="")
    with suppress(OSError):  # the sweep will meet it too, and report it
        for device in (None, cpu):
            launch = launch_for(
                os.environ, device, {}, built_in_suites=request.suites, prepares=True
            )
            starter().warm_up(launch, [0])


@cache
def starter() -> "RunnerStarter":
    """One for this process, so that each `samebits.check` after the first imports no torch."""
    from samebits_daemon.dispatch.process.runner_starter import RunnerStarter

    shared = RunnerStarter(idle_seconds=300)
    atexit.register(shared.close)
    os.register_at_fork(after_in_child=partial(_forget, shared))
    return shared


def _forget(shared: "RunnerStarter") -> None:
    """The servers are the parent's: a forked process must neither use nor end them."""
    atexit.unregister(shared.close)
    starter.cache_clear()
