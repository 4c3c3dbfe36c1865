"""Faulty devices for a court, and what earlier sweeps knew of them."""

from samebits import Check, Suspect
from samebits_daemon.model.suspects import EarlierResult, SuspectRecord
from tests.judge.scripted_peers import BIT, always, sound
from tests.store.examples import NOON

faulty = always(BIT)
TWO = {"p1": sound, "p2": sound}


def flaky(process, flags, runs):
    return [BIT * (run % 3 == 1) for run in range(runs)]


def earlier(device, digest="", check=Check.FORWARD, group="p", **flags):
    return EarlierResult(check=check, device=device, peer_group=group, flags=flags, digest=digest)


def rating(scripted):
    return [
        SuspectRecord(
            suspect=Suspect(device=found.devices[0], since=NOON, sweep="s", finding=found),
            grounds=grounds,
        )
        for found, grounds in scripted.verdict().suspect_findings
    ]
