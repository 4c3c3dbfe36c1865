"""What is remembered of suspects, and of their cases, from one sweep to the next."""

from dataclasses import dataclass

from samebits.records import Check, Finding, Suspect
from samebits_daemon.model.flags.values import Flags

PERSISTENT, TRANSIENT, UNSTEADY = "persistent", "transient", "unsteady"


@dataclass(frozen=True, kw_only=True)
class SuspectDigests:
    """The digests behind an accusation. They outlive the sweeps that gave them."""

    peer_group: str = ""
    expected: str = ""  # what its peers gave
    wrong: tuple[str, ...] = ()


SuspectFinding = tuple[Finding, SuspectDigests]


@dataclass(frozen=True, kw_only=True)
class SuspectRecord:
    """A standing suspect, with what it takes to clear it."""

    suspect: Suspect
    grounds: SuspectDigests = SuspectDigests()


@dataclass(frozen=True, kw_only=True)
class EarlierResult:
    """What one check of a case did on a device in an earlier sweep."""

    check: Check
    device: str
    peer_group: str  # as it was then
    flags: Flags  # its config's
    digest: str = ""  # what all its runs gave; "" if they differed
