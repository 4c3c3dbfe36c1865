"""Validates and normalises a listing's filters, so that a typo does not read as "no findings"."""

from collections.abc import Sequence
from contextlib import suppress

from samebits.errors import InvalidRequestError
from samebits.records import Device, Sweep
from samebits_daemon.model.configs import PRESETS, parse_configs
from samebits_daemon.model.dtypes import EVERY, parse_dtype
from samebits_daemon.model.names import matches_any, unknown
from samebits_daemon.store import Store
from samebits_daemon.store.db import paging
from samebits_daemon.sweep.planning.device_selection import no_match, selected


def resolve_filters(
    store: Store,
    sweep: Sweep,
    *,
    configs: Sequence[str] = (),
    devices: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    match: Sequence[str] = (),
) -> dict[str, list[str]]:
    """Raises InvalidRequestError. A filter that the sweep cannot check yet is kept as written."""
    configs, devices, dtypes, match = map(paging.values, (configs, devices, dtypes, match))
    if configs and (names := [each.name for each in sweep.configs] or sweep.request.configs):
        configs = [name for text in configs for name in _configs(text, names)]
    if devices and (known := [*store.sweeps.list_devices(sweep.id), *sweep.absent]):
        devices = _devices(devices, known)
    if match and sweep.state.finished and (workloads := store.cases.workload_names(sweep.id)):
        for glob in match:
            if not any(matches_any(name, [glob]) for name in workloads):
                raise unknown("workload", glob, workloads)
    return {
        "configs": list(configs),
        "devices": list(devices),
        "dtypes": [parse_dtype(text, EVERY) for text in dtypes],
        "match": list(match),
    }


def _configs(text: str, names: Sequence[str]) -> list[str]:
    if text in names:
        return [text]
    # Only names are compared here, so the flags behind the named configs are not needed.
    bases = [*PRESETS, *(part for name in names for part in name.split(",") if "=" not in part)]
    with suppress(InvalidRequestError):
        meant = [each.name for each in parse_configs(text, {base: {} for base in bases})]
        if set(meant) <= set(names):
            return meant
    raise unknown("config", text, names)


def _devices(globs: Sequence[str], known: Sequence[Device]) -> list[str]:
    ids = {device.id for device in known}
    chosen = []
    for glob in globs:
        found = [glob] if glob in ids else [each.id for each in selected(known, [glob])]
        if not found:
            raise no_match("device", glob, known)
        chosen += found
    return chosen
