"""The kinds of value that the settings' tables share."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationInfo, model_validator

from samebits_daemon.model.names import TRUTH, unknown
from samebits_daemon.sweep.planning.sources import BUILT_IN, read_suite

# Strict, or `true` and "3" would pass for numbers.
Count = Annotated[int, Field(ge=1, strict=True)]
Amount = Annotated[float, Field(gt=0, le=1e6, strict=True, allow_inf_nan=False)]
Wait = Annotated[float, Field(ge=0, le=86_400, strict=True, allow_inf_nan=False)]


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in TRUTH:
        raise ValueError(f"expected true or false, not {value!r}")
    return TRUTH[word]


Switch = Annotated[bool, PlainValidator(_switch)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, raw: object) -> object:
        for key in raw if isinstance(raw, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return raw


def path(text: object, info: ValidationInfo) -> Path:
    """Resolve a path relative to the settings file, whose folder is the validation context."""
    if not isinstance(text, str | Path):
        raise ValueError(f"expected a path in quotes, not {text!r}")
    home_expanded = os.path.expanduser(text)  # noqa: PTH111  (Path's raises on an unknown user)
    return Path(info.context or ".", home_expanded).absolute()


def suite_file(text: object, info: ValidationInfo) -> Path:
    file = path(text, info)
    if file.stem in BUILT_IN:
        raise ValueError(f"{file.stem!r} is a built-in suite: give the file another name")
    read_suite(file)  # a missing file should stop the daemon now, not fail a sweep next week
    return file


def refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {what} are named {name!r}")
