"""`samebits devices`."""

from collections.abc import Sequence

import click

import samebits
from samebits_daemon.cli import INCOMPLETE, options
from samebits_daemon.cli.streams import emit, result_console
from samebits_daemon.local import session
from samebits_daemon.model.busy_cards import in_use


def _discover(ray: str | None, server: str | None, pythons: Sequence[str]) -> samebits.Inventory:
    from samebits_daemon.cli.interrupts import raise_on_signal
    from samebits_daemon.store import default_home
    from samebits_daemon.tensors.blob_store import BlobStore

    if server:
        with samebits.Client(server) as client:
            return client.get_inventory()
    session.require_fleet(ray)
    # A probe reads and writes no tensor, so it needs no store.
    with (
        raise_on_signal(),
        session.fleet(ray, BlobStore(default_home() / "tensors"), pythons) as fleet,
    ):
        return fleet.discover()


@click.command()
@options.python
@options.ray
@options.server
@options.as_json
def devices(pythons: tuple[str, ...], ray: str | None, server: str | None, as_json: bool) -> int:
    """List the devices that a sweep would use.

    Exits 3 if a node does not answer, or if the system lists a card that torch cannot see.
    """
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.listings import devices_text

    options.check_fleet_options(ray, server, pythons)
    found = _discover(ray, server, pythons)
    if as_json:
        emit(document(devices=found.devices, unreached=found.unreached, notes=found.notes))
    else:
        problems = [one.reason for one in found.unreached]
        busy = [f"{in_use(one)}." for one in found.devices if one.used_by]
        emit(devices_text(result_console(), found.devices, problems, [*found.notes, *busy]))
    return INCOMPLETE if found.unreached else 0
