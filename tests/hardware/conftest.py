"""`make test-hardware`: the tests that need a card. `make test` leaves this folder out."""

import os

import pytest

from tests.runner.devices.command import samebits


@pytest.fixture(scope="session")
def inventory():
    return samebits("devices", "--json")


@pytest.fixture(scope="session")
def cards(inventory):
    found = [device for device in inventory.devices if device.vendor != "cpu"]
    if not found:
        torch = inventory.devices[0].torch if inventory.devices else "here"
        reasons = "".join(f" {each.reason}" for each in inventory.unreached)
        pytest.exit(
            f"these tests need an NVIDIA, AMD or Intel card, and torch {torch} sees none.{reasons} "
            "To install your vendor's torch: make test-hardware TORCH_INDEX=URL",
            returncode=1,
        )
    # Parallel workers would see each other. The kit, which starts them, has looked already.
    busy = [f"{card.id} is in use by {card.used_by}" for card in found if card.used_by]
    if busy and "PYTEST_XDIST_WORKER" not in os.environ:
        pytest.exit(f"these tests need idle cards, and {busy[0]}", returncode=1)
    return found


@pytest.fixture(scope="session")
def card(cards):
    """For the slow tests, which one card is enough for."""
    return cards[0]


@pytest.fixture(scope="session")
def tf32_cards(cards):
    return [card for card in cards if "tf32" in card.features] or pytest.skip("no card has TF32")
