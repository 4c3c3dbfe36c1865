"""Opens a fleet with no daemon: this machine, or a Ray cluster."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from samebits_daemon.local import extras

if TYPE_CHECKING:
    from samebits_daemon.dispatch.fleet import Fleet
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

    return closing(LocalFleet(tensors, interpreters))
