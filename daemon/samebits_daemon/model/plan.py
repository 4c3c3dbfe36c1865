"""A request with every name resolved."""

from dataclasses import dataclass

from samebits.records import SweepRequest
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.configs import Config


@dataclass(frozen=True, kw_only=True)
class Attempts:
    """What a daemon records each time that it starts or resumes a sweep."""

    version: str = ""  # of the samebits that began it
    recorded: int = 0  # how many observations it had when it was last started or resumed
    stalls: int = 0  # how many times in a row it was interrupted without adding one


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: SweepRequest  # validated, with its defaults filled in
    suites: tuple[Suite, ...]
    configs: tuple[Config, ...]  # empty: the defaults, which depend on the devices
    most_observations: int | None = None  # a sweep that would plan more is rejected
    resumable: bool = False  # true for a daemon's sweep, which the next daemon resumes
    submission: str = ""  # a digest of the client's request, if that had a request id
    attempts: Attempts = Attempts()
