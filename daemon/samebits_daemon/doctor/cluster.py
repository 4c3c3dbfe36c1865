"""A Ray cluster that the user named."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing

from samebits.errors import UnavailableError
from samebits_daemon.dispatch.ray.fleet import RayFleet
from samebits_daemon.doctor import hardware
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel, sentence
from samebits_daemon.model.names import count

# The end of Ray's refusal, which gives the cluster's versions and then ours.
_MISMATCH = re.compile(
    r"(?:Ray: (?P<ray>\S+)\W+)?Python: (?P<python>\S+)\W+This process on .*?"
    r"Ray: (?P<our_ray>\S+)\W+Python: (?P<our_python>[\d.]*\d)"
)


def cluster(address: str, interpreters: Mapping[str, str]) -> Iterator[Diagnosis]:
    with closing(RayFleet(address, interpreters=interpreters)) as fleet:
        try:
            nodes, inventory = len(fleet.members()), fleet.discover()
        except UnavailableError as error:
            yield refusal(address, str(error))
            yield Diagnosis("devices", DiagnosisLevel.UNCHECKED, "The cluster could not be joined.")
            return
    message = (
        f"The cluster at {address} has {count(nodes, 'node')}, and accepts this Ray and Python."
    )
    yield Diagnosis("ray", DiagnosisLevel.OK, message)
    yield from hardware.devices(inventory)


def refusal(address: str, error: str) -> Diagnosis:
    if not (found := _MISMATCH.search(error)):
        advice = (
            "Check the address, and that the head runs. A cluster with a token needs"
            " RAY_AUTH_MODE=token and its RAY_AUTH_TOKEN."
        )
        return Diagnosis("ray", DiagnosisLevel.PROBLEM, sentence(error), advice)
    ray, python = found["ray"], found["python"]
    steps = [f"use Python {python}"] * (python != found["our_python"])
    if ray != found["our_ray"]:
        steps.append(f"run `pip install ray=={ray}`" if ray else "install the cluster's Ray")
    theirs = f"Ray {ray} on Python {python}" if ray else f"Python {python}"
    return Diagnosis(
        "ray",
        DiagnosisLevel.PROBLEM,
        f"The versions must match, but the cluster at {address} runs {theirs}, and this is Ray"
        f" {found['our_ray']} on Python {found['our_python']}.",
        f"Here, {' and '.join(steps)}. Or start the cluster with this machine's versions.",
    )
