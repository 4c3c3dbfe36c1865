"""The daemon's settings file."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from samebits._address import DEFAULT_ADDRESS, Address, parse_address
from samebits.errors import InvalidRequestError
from samebits_daemon.dispatch import interpreters
from samebits_daemon.dispatch.ray_reservation import WAIT_SECONDS
from samebits_daemon.model import flags
from samebits_daemon.model.configs import PRESETS, parse_flags
from samebits_daemon.model.names import unknown
from samebits_daemon.server.security import Security
from samebits_daemon.sweep.sources import BUILT_IN, read_suite

DEFAULT_HTTP = "127.0.0.1:9447"

# Pydantic's own wording speaks of Python's types, not TOML's.
_EXPECTED = {
    "dict_type": "a table",
    "model_type": "a table",
    "tuple_type": "a list",
    "string_type": "text in quotes",
}


def _path(text: object, info: ValidationInfo) -> Path:
    if not isinstance(text, str | Path):
        raise ValueError(f"expected a path in quotes, not {text!r}")
    return Path(info.context or ".", Path(text).expanduser()).absolute()


def _suite_file(text: object, info: ValidationInfo) -> Path:
    path = _path(text, info)
    if path.stem in BUILT_IN:
        raise ValueError(f"{path.stem!r} is a built-in suite: give the file another name")
    read_suite(path)  # a missing file should stop the daemon now, not fail a sweep next week
    return path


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


def _node_name(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} cannot be a node's name")
    return name


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {what} are named {name!r}")


_InterpreterName = Annotated[str, AfterValidator(interpreters.check_name)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, raw: object) -> object:
        for key in raw if isinstance(raw, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return raw


class NodeSettings(_Table):
    """A further node of the embedded Ray, on this machine."""

    name: Annotated[str, AfterValidator(_node_name)]
    cpu_isa: Annotated[str, BeforeValidator(flags.FLAGS["cpu_isa"].parse)] = ""
    environment: dict[str, str] = {}

    @field_validator("environment")
    @classmethod
    def _settable(cls, environment: dict[str, str]) -> dict[str, str]:
        for name, value in environment.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"{name!r} = {value!r} cannot be an environment variable")
        return environment

    @property
    def variables(self) -> dict[str, str]:
        held = flags.environment({"cpu_isa": self.cpu_isa}) if self.cpu_isa else {}
        return held | self.environment


class RaySettings(_Table):
    address: str = ""  # "": embed Ray
    extra_nodes: tuple[NodeSettings, ...] = ()
    gpu_wait_seconds: Annotated[float, Field(gt=0, le=86_400, strict=True)] = WAIT_SECONDS

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.address and self.extra_nodes:
            raise ValueError("extra_nodes join the embedded Ray, so they cannot go with an address")
        _refuse_repeats("extra nodes", (node.name for node in self.extra_nodes))
        return self


_File = Annotated[Path | None, PlainValidator(_path)]


class _SecurityTable(_Table):
    tls_certificate: _File = None
    tls_key: _File = None
    tls_client_ca: _File = None
    operator_token_file: _File = None
    read_token_file: _File = None
    insecure: bool = False


class Settings(_Table):
    listen: Annotated[Address, PlainValidator(parse_address)] = parse_address(DEFAULT_ADDRESS)
    http: Annotated[Address, PlainValidator(parse_address)] = parse_address(DEFAULT_HTTP)
    suites: tuple[Annotated[Path, PlainValidator(_suite_file)], ...] = ()
    reference_device: str = ""
    configs: dict[
        Annotated[str, AfterValidator(_config_name)],
        Annotated[dict[str, Any], AfterValidator(parse_flags)],
    ] = {}
    interpreters: dict[_InterpreterName, Annotated[str, PlainValidator(_python)]] = {}
    ray: RaySettings = RaySettings()
    security: _SecurityTable = _SecurityTable()

    @property
    def guarded_by(self) -> Security:
        return Security(**dict(self.security))

    @field_validator("suites")
    @classmethod
    def _distinct(cls, files: tuple[Path, ...]) -> tuple[Path, ...]:
        _refuse_repeats("suites", (file.stem for file in files))
        return files


def read_settings(path: Path) -> Settings:
    """Raises InvalidRequestError, which names the file and the key or line."""
    try:
        raw = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Settings.model_validate(raw, context=path.parent)
    except OSError as error:
        problem = error.strerror or str(error)
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}"
    except ValidationError as error:
        problem = _first_mistake(error)
    raise InvalidRequestError(f"{path}: {problem}")


def _first_mistake(error: ValidationError) -> str:
    mistake = error.errors()[0]
    parts = (f"[{p}]" if isinstance(p, int) else f".{p}" for p in mistake["loc"] if p != "[key]")
    key = "".join(parts).removeprefix(".")
    if mistake["type"] == "value_error":
        problem = str(mistake["ctx"]["error"])
    elif mistake["type"] in _EXPECTED:
        problem = f"expected {_EXPECTED[mistake['type']]}, not {mistake['input']!r}"
    else:
        problem = mistake["msg"].lower()
    return f"{key}: {problem}" if key else problem


def with_options(
    settings: Settings,
    *,
    listen: str | None,
    http: str | None,
    ray: str | None,
    insecure: bool = False,
) -> Settings:
    """The command line's options win over the file."""
    changes: dict[str, object] = {}
    for name, text in {"listen": listen, "http": http}.items():
        try:
            if text is not None:
                changes[name] = parse_address(text)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"--{name}: {error}") from None
    if ray is not None:
        if not ray.strip():
            raise InvalidRequestError("--ray is empty: give the address of a Ray cluster")
        if settings.ray.extra_nodes:
            raise InvalidRequestError(
                "--ray cannot go with the settings' ray.extra_nodes, which join the embedded Ray"
            )
        changes["ray"] = settings.ray.model_copy(update={"address": ray})
    if insecure:
        changes["security"] = settings.security.model_copy(update={"insecure": True})
    return settings.model_copy(update=changes)
