"""A request with every name resolved."""

from dataclasses import dataclass

from samebits.records import SweepRequest
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.configs import Config


@dataclass(frozen=True, kw_only=True)
class Attempts:
    """What a daemon notes each time that it takes a sweep up."""

    version: str = ""  # of the samebits that began it
    recorded: int = 0  # observations, when it was last taken up
    stalls: int = 0  # the times in a row that it was cut off with none added


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: SweepRequest  # validated, with its defaults filled in
    suites: tuple[Suite, ...]
    configs: tuple[Config, ...]  # empty: the defaults, which depend on the devices
    most_observations: int | None = None  # a sweep that would plan more is rejected
    resumable: bool = False  # a daemon's: it outlives its process, and the next daemon goes on
    submission: str = ""  # a digest of the request as its client sent it, with a request id
    attempts: Attempts = Attempts()
