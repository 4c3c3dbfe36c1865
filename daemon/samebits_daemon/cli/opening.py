"""Opens what a command works on: the local store, a daemon, or a finished sweep."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import samebits
from samebits_daemon.cli.streams import remark
from samebits_daemon.local.session import fleet, require_fleet

if TYPE_CHECKING:
    from samebits_daemon.inquiry.inquiry import Inquiry
    from samebits_daemon.local.records import LocalRecords
    from samebits_daemon.store import Store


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
def records(server: str | None) -> Iterator["LocalRecords | samebits.Client"]:
    """The daemon's client, or else the local store. Both have the same methods."""
    if server:
        with samebits.Client(server) as client:
            yield client
    else:
        from samebits_daemon.local.records import LocalRecords

        with local_store() as store:
            yield LocalRecords(store)


@contextmanager
def inquiry(
    sweep_id: str,
    ray: str | None,
    pythons: Sequence[str],
    share: Callable[[Any], object] = lambda _: None,
) -> Iterator["Inquiry"]:
    """Open a sweep of the local store to rerun its cases. A signal stops those runs."""
    require_fleet(ray)
    from samebits_daemon.cli.interrupts import raise_on_signal
    from samebits_daemon.inquiry.inquiry import Inquiry

    with (
        raise_on_signal(),
        local_store() as store,
        fleet(ray, store.tensors, pythons) as machines,
        Inquiry(store, machines, sweep_id, say=remark, share=share) as opened,
    ):
        yield opened
