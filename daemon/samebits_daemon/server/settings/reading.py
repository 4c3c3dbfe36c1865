"""Reads the settings file, and words what is wrong with it."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from samebits._address import parse_address
from samebits.errors import InvalidRequestError
from samebits_daemon.server.settings.tables import Settings

# Pydantic's own wording speaks of Python's types, not TOML's.
_EXPECTED = {
    "dict_type": "a table",
    "model_type": "a table",
    "tuple_type": "a list",
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
}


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
        given = repr(mistake["input"])
        secret = key in ("store", "store.url") or "://" in given  # a URL may hold a password
        problem = f"expected {_EXPECTED[mistake['type']]}" + ("" if secret else f", not {given}")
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
