"""Reads the settings file, and explains what is wrong with it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from samebits._address import parse_address
from samebits.errors import InvalidRequestError
from samebits_daemon.model.names import TRUTH
from samebits_daemon.server.settings.tables import Settings

# Pydantic's own wording speaks of Python's types, not TOML's.
_EXPECTED = {
    "dict_type": "a table",
    "model_type": "a table",
    "tuple_type": "a list",
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
}
_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)")
_WORD = re.compile(r"[^\s,\]}#]+")
_MAY_BE_SECRET = re.compile(r"://|password|\burl\b|token\b", re.IGNORECASE)


def read_settings(path: Path) -> Settings:
    """Raises InvalidRequestError, which names the file and the key or line."""
    try:
        raw = _parse(path.read_text(encoding="utf-8-sig"))
        return Settings.model_validate(raw, context=path.parent)
    except OSError as error:
        problem = error.strerror or str(error)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"not UTF-8 text (at line {line}): save it as UTF-8"
    except InvalidRequestError as error:
        problem = f"not valid TOML: {error}"
    except ValidationError as error:
        problem = _first_mistake(error)
    raise InvalidRequestError(f"{path}: {problem}")


def _parse(text: str) -> dict[str, Any]:
    """Parse TOML, accepting `True` and `on` for `true`. The parser's errors locate them."""
    lines = text.split("\n")
    while True:
        try:
            return tomllib.loads("\n".join([*lines, ""]))
        except tomllib.TOMLDecodeError as error:
            problem = str(error)
        if not (place := _PLACE.search(problem)):
            raise InvalidRequestError(problem)
        row, column = int(place[1]) - 1, int(place[2]) - 1
        line = lines[row]
        word = _WORD.match(line, column) if problem.startswith("Invalid value") else None
        if not word or word[0].lower() not in TRUTH:
            shown = "" if _MAY_BE_SECRET.search(line) else f" in {line.strip()[:200]!r}"
            hint = ': write text in straight quotes, as in "text"' if word else ""
            raise InvalidRequestError(problem + shown + hint)
        lines[row] = line[:column] + str(TRUTH[word[0].lower()]).lower() + line[word.end() :]


def _first_mistake(error: ValidationError) -> str:
    mistake = error.errors()[0]
    parts = (f"[{p}]" if isinstance(p, int) else f".{p}" for p in mistake["loc"] if p != "[key]")
    key = "".join(parts).removeprefix(".")
    if mistake["type"] == "value_error":
        problem = str(mistake["ctx"]["error"])
    else:
        expected = _EXPECTED.get(mistake["type"])
        problem = f"expected {expected}" if expected else mistake["msg"].lower()
        given = repr(mistake["input"])
        secret = key in ("store", "store.url") or "://" in given  # a URL may hold a password
        problem += "" if secret or mistake["type"] == "missing" else f", not {given}"
    return f"{key}: {problem}" if key else problem


def with_options(
    settings: Settings,
    *,
    listen: str | None,
    http: str | None,
    ray: str | None,
    insecure: bool = False,
    log_format: str | None = None,
) -> Settings:
    """The command line's options win over the file."""
    changes: dict[str, object] = {"log_format": log_format or settings.log_format}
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
