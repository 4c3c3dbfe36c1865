"""Validates a request and resolves its names, before anything is stored or started."""

import math
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from samebits.errors import InvalidRequestError
from samebits.records import SweepRequest
from samebits_daemon.model.cases import DEFAULT_CHECKS, Suite, is_path, parse_check
from samebits_daemon.model.configs import DEFAULT_CONFIGS, PRESETS, Config, parse_configs
from samebits_daemon.model.dtypes import parse_dtype
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import unknown
from samebits_daemon.model.plan import Plan
from samebits_daemon.store import Store
from samebits_daemon.store.repositories.baselines import require_usable
from samebits_daemon.sweep.planning.captures import captured_configs
from samebits_daemon.sweep.planning.imported_files import similar_file
from samebits_daemon.sweep.planning.sources import (
    BUILT_IN,
    built_in_suite,
    read_suite,
)

_MOST = {"repeats": 100_000, "processes": 1_000}
_ABOVE_ZERO = (
    "timeout_seconds",
    "budget_seconds",
    "soak_seconds",
    "memory_limit_gib",
    "rounding_limit",
    "rounding_limit_16bit",
)


def make_plan(
    request: SweepRequest,
    store: Store,
    *,
    suites: Mapping[str, Suite] | None = None,
    configs: Mapping[str, Flags] | None = None,
    inherit: bool = True,
) -> Plan:
    """Turn a request into a plan.

    Raises InvalidRequestError, or NotFoundError for the sweep in `cases_from` or `baseline`.

    With `suites`, as in a daemon, only those and the built-in ones can be named. Without it a name
    may be the path of a file or a capture. `configs` are named configs beside the presets. With
    `inherit`, the fields that the request leaves empty are taken from its baseline. Schedules turn
    that off, so that only their settings decide what they run.
    """
    _check_numbers(request)
    chosen: tuple[Suite, ...] = ()
    inherited: tuple[Config, ...] = ()
    if request.baseline:
        require_usable(baseline := store.baselines.find_baseline(request.baseline))
        request = replace(request, baseline=baseline.id)
        if inherit:
            earlier = store.sweeps.get_plan(baseline.id)
            inherited = earlier.configs
            if not request.suites and not request.cases_from:
                chosen = tuple(_current_suite(each, baseline.id, suites) for each in earlier.suites)
            request = _inherited(request, earlier.request, narrowed=bool(chosen))
    if request.cases_from:
        request = replace(request, cases_from=store.sweeps.get_sweep(request.cases_from).id)
        chosen = _earlier_suites(request, store, suites)
    elif not chosen:
        chosen = _distinct([_suite(name, suites) for name in request.suites or ("quick",)])
    parsed = _configs(request, inherited, chosen, configs or {})
    request = replace(
        request,
        suites=tuple(suite.name for suite in chosen),
        configs=tuple(parsed),
        checks=tuple(dict.fromkeys(map(parse_check, request.checks))) or DEFAULT_CHECKS,
        dtypes=tuple(dict.fromkeys(map(parse_dtype, request.dtypes))),
    )
    return Plan(request=request, suites=chosen, configs=tuple(parsed.values()))


def require_listed(suite: Suite, sweep_id: str, listed: Container[str]) -> None:
    """A daemon may only run the files in its settings, though its store also holds local runs."""
    if suite.path and suite.name not in listed:
        raise InvalidRequestError(
            f"sweep {sweep_id} ran {suite.name!r}, which the daemon's settings do not name"
        )


def _check_numbers(request: SweepRequest) -> None:
    for name, most in _MOST.items():
        if not 1 <= (value := getattr(request, name)) <= most:
            raise InvalidRequestError(f"{name} must be from 1 to {most:,}, not {value}")
    for name in _ABOVE_ZERO:
        if (value := getattr(request, name)) is not None and not 0 < value < math.inf:
            raise InvalidRequestError(f"{name} must be a number above 0, not {value}")
    if not 0 <= (wait := request.gpu_wait_seconds or 0) < math.inf:
        raise InvalidRequestError(f"gpu_wait_seconds must be a number from 0 up, not {wait}")


def _inherited(request: SweepRequest, earlier: SweepRequest, *, narrowed: bool) -> SweepRequest:
    """Fill in a request from its baseline's. With `narrowed`, copy the baseline's filters too.

    `narrowed` is for a request that names no suite. Naming a suite asks for all of it.
    """
    request = replace(
        request, checks=request.checks or earlier.checks, dtypes=request.dtypes or earlier.dtypes
    )
    if narrowed:
        request = replace(request, match=request.match or earlier.match)
    if narrowed and not request.devices:
        reference = request.reference_device or earlier.reference_device
        request = replace(request, devices=earlier.devices, reference_device=reference)
    return request


def _configs(
    request: SweepRequest,
    inherited: Sequence[Config],
    suites: Sequence[Suite],
    of_settings: Mapping[str, Flags],
) -> dict[str, Config]:
    """Those asked for, or else the baseline's, or else the flags that the captured jobs had."""
    captured = captured_configs(suites)
    named = {**PRESETS, **of_settings, **{each.name: each.flags for each in captured}}
    found = [each for text in request.configs for each in parse_configs(text, named)]
    found = found or [_current_config(each, named) for each in inherited]
    if captured and not found:
        alone = all(suite.is_capture for suite in suites)
        if request.soak_seconds:  # as in `default_configs`: every difference must be a fault
            texts = [] if alone else ["deterministic"]
            texts += [f"{each.name},deterministic=true,warn_only=false" for each in captured]
            found = [each for text in texts for each in parse_configs(text, named)]
        else:
            found = [*([] if alone else parse_configs(DEFAULT_CONFIGS)), *captured]
    return {each.name: each for each in found}


def _current_config(config: Config, named: Mapping[str, Flags]) -> Config:
    try:
        return parse_configs(config.name, named)[0]
    except InvalidRequestError:  # named in the settings of a daemon, but not here or no longer
        return config


def _current_suite(suite: Suite, baseline: str, allowed: Mapping[str, Suite] | None) -> Suite:
    try:
        return _suite(suite.path if suite.path and allowed is None else suite.name, allowed)
    except InvalidRequestError as error:
        raise InvalidRequestError(
            f"baseline {baseline} ran suite {suite.name!r}, which cannot be loaded now: {error}. "
            f"Name the suites to run, or run its old source with --cases-from {baseline}"
        ) from None


def _suite(name: str, allowed: Mapping[str, Suite] | None) -> Suite:
    # An accent is one character or two, depending on the system that named the file.
    for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
        if allowed and spelling in allowed:
            return allowed[spelling]
    if name in BUILT_IN:
        return built_in_suite(name)
    if not is_path(name) and (allowed is not None or not os.path.isdir(name)):  # noqa: PTH112
        others = filter(None, [similar_file(Path(name))]) if allowed is None else allowed
        raise unknown("suite", name, [*BUILT_IN, *others])
    if allowed is not None:
        raise InvalidRequestError(
            f"a daemon takes no file by its path: add {name!r} to `suites` in its settings, "
            "then ask for it by its name without .py"
        )
    return read_suite(Path(name))


def _distinct(suites: list[Suite]) -> tuple[Suite, ...]:
    by_name: dict[str, Suite] = {}
    for suite in suites:
        if (other := by_name.setdefault(suite.name, suite)).digest != suite.digest:
            places = " and ".join(each.path or "the built-in one" for each in (other, suite))
            raise InvalidRequestError(f"two suites are named {suite.name!r}: {places}")
    return tuple(by_name.values())


def _earlier_suites(
    request: SweepRequest, store: Store, allowed: Mapping[str, Suite] | None
) -> tuple[Suite, ...]:
    """The suites as the earlier sweep ran them, or those of them that the request names."""
    earlier = {suite.name: suite for suite in store.sweeps.get_plan(request.cases_from).suites}
    names = dict.fromkeys(Path(name).stem for name in request.suites) or earlier
    for name in names:
        if name not in earlier:
            raise InvalidRequestError(f"sweep {request.cases_from} did not run suite {name!r}")
        if allowed is not None:
            require_listed(earlier[name], request.cases_from, allowed)
    return tuple(earlier[name] for name in names)
