"""A `[[schedules]]` table."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    StrictFloat,
    StrictInt,
    ValidationInfo,
    field_validator,
)

from samebits.records import Check, SweepRequest
from samebits_daemon.model.cases import is_path, parse_check
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import is_printable
from samebits_daemon.server.cron import next_after, parse_zone
from samebits_daemon.server.settings import values
from samebits_daemon.store import Store
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite

_DEFAULT = SweepRequest()
_LONGEST_NAME = 200


def _name(name: str) -> str:
    if name == "adhoc":
        raise ValueError("'adhoc' stands for the sweeps of no schedule: choose another name")
    if not 0 < len(name) <= _LONGEST_NAME or not is_printable(name) or name != name.strip():
        raise ValueError(
            f"a schedule's name is 1 to {_LONGEST_NAME} printable characters,"
            f" with no space at either end, not {name!r}"
        )
    return name


def _cron(cron: str) -> str:
    if next_after(cron, "UTC", datetime.now(UTC)) is None:
        raise ValueError(f"{cron!r} never fires")
    return cron


class ScheduleSettings(values.Table):
    name: Annotated[str, AfterValidator(_name)]
    cron: Annotated[str, AfterValidator(_cron)]
    timezone: Annotated[str, AfterValidator(lambda name: parse_zone(name).key)] = "UTC"
    on_change: values.Switch = False
    # The rest are the fields of a SweepRequest.
    suites: tuple[str, ...]  # names or paths
    configs: tuple[str, ...] = ()
    checks: tuple[Annotated[Check, BeforeValidator(lambda name: parse_check(str(name)))], ...] = ()
    dtypes: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    repeats: StrictInt = _DEFAULT.repeats
    processes: StrictInt = _DEFAULT.processes
    timeout_seconds: StrictFloat = _DEFAULT.timeout_seconds
    cases_from: str = ""
    reference_device: str = ""
    rounding_limit: StrictFloat = _DEFAULT.rounding_limit
    rounding_limit_16bit: StrictFloat = _DEFAULT.rounding_limit_16bit
    baseline: str = ""
    gpu_wait_seconds: values.Wait | None = None
    memory_limit_gib: StrictFloat | None = None
    budget_seconds: StrictFloat | None = None
    soak_seconds: StrictFloat | None = None
    share_gpus: values.Switch = False

    @field_validator("suites")
    @classmethod
    def _not_empty(cls, suites: tuple[str, ...]) -> tuple[str, ...]:
        if not suites:
            raise ValueError('name at least one, such as "quick"')
        return suites

    @property
    def files(self) -> list[Path]:
        return [Path(suite) for suite in self.suites if is_path(suite)]

    @property
    def request(self) -> SweepRequest:
        asked = SweepRequest(**{each.name: getattr(self, each.name) for each in fields(_DEFAULT)})
        names = (Path(suite).stem if is_path(suite) else suite for suite in self.suites)
        return replace(asked, suites=tuple(names))

    def with_files_found(self, listed: Iterable[Path], info: ValidationInfo) -> Self:
        """Return a copy with absolute paths. A listed file may be given by its file name alone."""
        by_name = {file.name: file for file in listed}

        def found(suite: str) -> Path:
            if suite in by_name and not values.path(suite, info).exists():
                return by_name[suite]
            return values.suite_file(suite, info)

        suites = (str(found(suite)) if is_path(suite) else suite for suite in self.suites)
        return self.model_copy(update={"suites": tuple(suites)})

    def check(self, files: Iterable[Path], configs: Mapping[str, Flags]) -> None:
        """Plan its sweep as it will be planned when it fires. Raises InvalidRequestError."""
        # Planning needs the store only for a request that names other sweeps.
        alone = replace(self.request, baseline="", cases_from="")
        suites = {file.stem: read_suite(file) for file in files}
        make_plan(alone, cast(Store, None), suites=suites, configs=configs)
