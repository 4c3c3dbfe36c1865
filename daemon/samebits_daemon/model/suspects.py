"""What is remembered of suspects, and of their cases, from one sweep to the next."""

from dataclasses import dataclass

from samebits.records import Check, Device, Finding, Suspect
from samebits_daemon.model.flags.values import Flags

PERSISTENT, TRANSIENT, UNSTEADY = "persistent", "transient", "unsteady"


def peer_key(device: Device) -> str:
    """Return the device's peer group. A device without one is a group by itself."""
    return device.peer_group or device.id


@dataclass(frozen=True, kw_only=True)
class SuspectDigests:
    """The digests that made a device a suspect. They are kept after their sweep is pruned."""

    peer_group: str = ""
    expected: str = ""  # what its peers gave
    wrong: tuple[str, ...] = ()


SuspectFinding = tuple[Finding, SuspectDigests]


@dataclass(frozen=True, kw_only=True)
class SuspectRecord:
    """A suspect that is not cleared yet, with the digests needed to clear it."""

    suspect: Suspect
    grounds: SuspectDigests = SuspectDigests()


@dataclass(frozen=True, kw_only=True)
class EarlierResult:
    """What one check of a case did on a device in an earlier sweep."""

    check: Check
    device: str
    peer_group: str  # at the time of that sweep
    flags: Flags  # of its config
    digest: str = ""  # what all its runs gave; "" if they differed
