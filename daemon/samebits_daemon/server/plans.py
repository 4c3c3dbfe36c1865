"""Plans a request with the suites, configs and limits in the daemon's settings."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from samebits.records import SweepRequest
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.limits import check_request_size
from samebits_daemon.server.settings import Settings
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite


def plan_for(
    request: SweepRequest, settings: Settings, store: Store, *, inherit: bool = True
) -> Plan:
    check_request_size(request)
    if not request.reference_device:
        request = dataclasses.replace(request, reference_device=settings.reference_device)
    suites = _SuiteFiles(settings.suite_files)
    plan = make_plan(request, store, suites=suites, configs=settings.configs, inherit=inherit)
    return dataclasses.replace(plan, most_observations=settings.limits.observations)


class _SuiteFiles(Mapping[str, Suite]):
    """Reads each file on demand, so an edit needs no restart and a bad file affects no other."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = {file.stem: file for file in files}

    def __getitem__(self, name: str) -> Suite:
        return read_suite(self._files[name])

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
