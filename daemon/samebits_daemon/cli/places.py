"""Where a command does its work: in the local store and a fleet, or through a daemon."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import samebits
from samebits_daemon.cli import extras
from samebits_daemon.cli.streams import remark

if TYPE_CHECKING:
    from samebits_daemon.dispatch.fleet import Fleet
    from samebits_daemon.inquiry.inquiry import Inquiry
    from samebits_daemon.store import Store
    from samebits_daemon.tensors.shelf import Shelf


@contextmanager
def local_store() -> Iterator["Store"]:
    from samebits_daemon.store import Store, default_home
    from samebits_daemon.sweep.lifecycle import close_abandoned

    with Store(default_home()) as store:
        try:
            close_abandoned(store)
        except samebits.UnavailableError as error:  # a full store can still be read, and pruned
            remark(f"A sweep whose process died could not be closed: {error}")
        yield store


@contextmanager
def records(server: str | None) -> Iterator["Store | samebits.Client"]:
    """Both are read through the same methods."""
    with samebits.Client(server) if server else local_store() as source:
        yield source


def require_fleet(ray: str | None) -> None:
    extras.require("daemon" if ray else "runner")


def fleet(ray: str | None, tensors: "Shelf", pythons: Sequence[str]) -> "closing[Fleet]":
    """This machine, or a Ray cluster."""
    from samebits_daemon.dispatch.interpreters import parse_interpreters

    interpreters = parse_interpreters(pythons)
    if ray:
        from samebits_daemon.dispatch.ray_fleet import RayFleet

        return closing(RayFleet(ray, interpreters=interpreters))
    from samebits_daemon.dispatch.local import LocalFleet

    return closing(LocalFleet(tensors, interpreters))


@contextmanager
def inquiry(sweep_id: str, ray: str | None, pythons: Sequence[str]) -> Iterator["Inquiry"]:
    """A sweep of the local store, opened again. An interrupt ends what it has running."""
    require_fleet(ray)
    from samebits_daemon.cli.interrupts import unwinding
    from samebits_daemon.inquiry.inquiry import Inquiry

    with (
        unwinding(),
        local_store() as store,
        fleet(ray, store.tensors, pythons) as machines,
        Inquiry(store, machines, sweep_id, say=remark) as opened,
    ):
        yield opened
