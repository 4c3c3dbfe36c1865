"""What the command line shows locally, it shows through a daemon too."""

import asyncio
import json

import pytest

from samebits import AsyncClient, Device, Inventory, Unreached
from samebits_daemon.cli import main
from samebits_daemon.store import Store
from tests.server.daemon import GatedFleet, in_process

INVENTORY = Inventory(
    devices=(Device(id="cpu:a@x", node="a", vendor="cpu", model="m", torch="2", interpreter="x"),),
    unreached=(Unreached(node="b", vendor="amd", reason="Node b cannot use its amd card 0."),),
    notes=("Two nodes have one name.",),
)


class KnownFleet(GatedFleet):
    def discover(self):
        return INVENTORY


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with (
        Store(tmp_path_factory.mktemp("store")) as store,
        in_process(store, KnownFleet()) as daemon,
    ):
        yield daemon.address


def test_devices_shows_what_was_not_reached(address, capfd):
    assert main(["devices", "--server", address]) == 3
    shown = capfd.readouterr().out
    assert all(text in shown for text in ("cpu:a@x", "amd card 0", "Two nodes have one name"))
    assert main(["devices", "--server", address, "--json"]) == 3
    assert json.loads(capfd.readouterr().out)["unreached"][0]["vendor"] == "amd"


def test_the_asyncio_client_gets_the_same_inventory(address):
    async def inventory():
        async with AsyncClient(address) as client:
            return await client.get_inventory()

    assert asyncio.run(inventory()) == INVENTORY
