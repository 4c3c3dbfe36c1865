"""The settings, table by table."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from samebits._address import DEFAULT_ADDRESS, Address, parse_address
from samebits_daemon.dispatch.process import interpreters
from samebits_daemon.dispatch.ray.gpu_reservation import WAIT_SECONDS
from samebits_daemon.model.configs import PRESETS, parse_flags
from samebits_daemon.model.flags import values
from samebits_daemon.model.names import is_printable, unknown
from samebits_daemon.server.limits import MAX_WATCHES
from samebits_daemon.server.security import Security
from samebits_daemon.server.settings.schedules import ScheduleSettings
from samebits_daemon.server.settings.values import (
    Amount,
    Count,
    Switch,
    Table,
    Wait,
    path,
    refuse_repeats,
    suite_file,
)
from samebits_daemon.store.db.backends import parse_url
from samebits_daemon.store.repositories.retention import Retention

DEFAULT_HTTP = "127.0.0.1:9447"
LOG_FORMATS = ("text", "json")


def _python(text: object, info: ValidationInfo) -> str:
    if not isinstance(text, str):
        raise ValueError(f"expected a path in quotes, not {text!r}")
    return interpreters.absolute(text, Path(info.context or "."))


def _config_name(name: str) -> str:
    if name in PRESETS:
        raise ValueError(f"{name!r} is a preset: choose another name")
    if not name or name != name.strip() or re.search("[,=]", name):
        raise ValueError("a config's name cannot be empty, hold ',' or '=', or end in a space")
    return name


def _log_format(text: str) -> str:
    if (name := text.strip().lower()) not in LOG_FORMATS:
        raise unknown("format", text, LOG_FORMATS)
    return name


def _node_name(name: str) -> str:
    if not name.strip() or not is_printable(name):
        raise ValueError(f"{name!r} cannot be a node's name")
    return name


_InterpreterName = Annotated[str, AfterValidator(interpreters.check_name)]


class NodeSettings(Table):
    """An extra node of the embedded Ray, on this machine."""

    name: Annotated[str, AfterValidator(_node_name)]
    cpu_isa: Annotated[str, BeforeValidator(values.FLAGS["cpu_isa"].parse)] = ""
    environment: dict[str, str] = Field(default={})

    @field_validator("environment")
    @classmethod
    def _settable(cls, environment: dict[str, str]) -> dict[str, str]:
        for name, value in environment.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"{name!r} = {value!r} cannot be an environment variable")
        return environment

    @property
    def variables(self) -> dict[str, str]:
        held = values.environment({"cpu_isa": self.cpu_isa}) if self.cpu_isa else {}
        return held | self.environment


class RaySettings(Table):
    address: str = ""  # "": embed Ray
    extra_nodes: tuple[NodeSettings, ...] = ()
    gpu_wait_seconds: Wait = WAIT_SECONDS
    # For schedules with `on_change`:
    settle_seconds: Wait = 30.0  # how long the nodes must stay the same before they are probed
    reprobe_seconds: Amount = 3600.0  # how often they are probed even if none has joined

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.address and self.extra_nodes:
            raise ValueError("extra_nodes join the embedded Ray, so they cannot go with an address")
        refuse_repeats("extra nodes", (node.name for node in self.extra_nodes))
        return self


_File = Annotated[Path | None, PlainValidator(path)]


class _SecurityTable(Table):
    tls_certificate: _File = None
    tls_key: _File = None
    tls_client_ca: _File = None
    operator_token_file: _File = None
    read_token_file: _File = None
    insecure: Switch = False


class _StoreTable(Table):
    url: str = Field(default="", repr=False)  # it may hold a password
    keep_days: Amount = Retention.keep_days
    keep_sweeps: Count = Retention.keep_sweeps
    max_tensor_gib: Amount = Retention.max_tensor_gib

    @field_validator("url")
    @classmethod
    def _readable(cls, url: str) -> str:
        if url:
            parse_url(url)
        return url

    @property
    def retention(self) -> Retention:
        return Retention(**self.model_dump(exclude={"url"}))


class _LimitsTable(Table):
    queued_sweeps: Count = 100  # from clients; a schedule has at most one
    watches: Annotated[Count, Field(le=MAX_WATCHES)] = 256  # each holds a thread
    observations: Count = 50_000_000  # planned in one sweep


class _AbsenceTable(Table):
    ignore: tuple[str, ...] = ()  # globs on devices that are never expected
    forget_after_days: Annotated[float, Field(ge=0, le=1e6, strict=True)] | None = None


class Settings(Table):
    listen: Annotated[Address, PlainValidator(parse_address)] = parse_address(DEFAULT_ADDRESS)
    http: Annotated[Address, PlainValidator(parse_address)] = parse_address(DEFAULT_HTTP)
    suites: tuple[Annotated[Path, PlainValidator(suite_file)], ...] = ()
    reference_device: str = ""
    log_format: Annotated[str, AfterValidator(_log_format)] = "text"
    configs: dict[
        Annotated[str, AfterValidator(_config_name)],
        Annotated[dict[str, Any], AfterValidator(parse_flags)],
    ] = Field(default={})
    interpreters: dict[_InterpreterName, Annotated[str, PlainValidator(_python)]] = Field(
        default={}
    )
    ray: RaySettings = RaySettings()
    security: _SecurityTable = _SecurityTable()
    store: _StoreTable = _StoreTable()
    limits: _LimitsTable = _LimitsTable()
    absence: _AbsenceTable = _AbsenceTable()
    schedules: tuple[ScheduleSettings, ...] = ()  # last, since they name suites and configs

    @property
    def suite_files(self) -> list[Path]:
        return _suite_files(self.suites, self.schedules)

    @property
    def security_policy(self) -> Security:
        return Security(**dict(self.security))

    @field_validator("suites")
    @classmethod
    def _distinct(cls, files: tuple[Path, ...]) -> tuple[Path, ...]:
        refuse_repeats("suites", (file.stem for file in files))
        return files

    @field_validator("schedules")
    @classmethod
    def _runnable(
        cls, schedules: tuple[ScheduleSettings, ...], info: ValidationInfo
    ) -> tuple[ScheduleSettings, ...]:
        if not {"suites", "configs"} <= info.data.keys():  # their errors are reported first
            return schedules
        refuse_repeats("schedules", (schedule.name for schedule in schedules))
        found = []
        for schedule in schedules:
            with _naming_in_errors(schedule):
                found.append(schedule.with_files_found(info.data["suites"], info))
        files = _suite_files(info.data["suites"], found)
        refuse_repeats("suites", (file.stem for file in files))
        for schedule in found:
            with _naming_in_errors(schedule):
                schedule.check(files, info.data["configs"])
        return tuple(found)


def _suite_files(listed: Iterable[Path], schedules: Iterable[ScheduleSettings]) -> list[Path]:
    """Return each file once, even if it was given by different paths."""
    files = [*listed, *(file for schedule in schedules for file in schedule.files)]
    return list({(file.stem, file.resolve()): file for file in files}.values())


@contextmanager
def _naming_in_errors(schedule: ScheduleSettings) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{schedule.name}: {error}") from None
