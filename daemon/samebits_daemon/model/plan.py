"""A request with every name resolved."""

from dataclasses import dataclass

from samebits.records import SweepRequest
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.configs import Config


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: SweepRequest  # validated, with its defaults filled in
    suites: tuple[Suite, ...]
    configs: tuple[Config, ...]  # empty: the defaults, which depend on the devices
    most_observations: int | None = None  # a sweep that would plan more is rejected
