"""What is remembered of suspects from one sweep to the next."""

from dataclasses import dataclass

from samebits.records import Suspect


@dataclass(frozen=True, kw_only=True)
class Accusation:
    """A standing suspect, with what it takes to clear it."""

    suspect: Suspect
