"""What to say about a card that another process is using."""

from samebits.records import Device


def in_use(card: Device) -> str:
    return f"{card.id} on {card.node} is in use by {card.used_by}"
