"""Devices as the columns of a table: one each, or folded into groups when there are too many."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from samebits.records import Device, Kind, Report
from samebits_daemon.model.names import count
from samebits_daemon.report.terminal.sections import grouped
from samebits_daemon.report.words import hardware

MOST_COLUMNS = 8
_SUSPECTS_BY_NAME = 3
# Ever coarser ways to tell devices apart. The first that gives few enough groups is used.
_FOLDS: Sequence[Callable[[Device], Hashable]] = (
    lambda one: (one.peer_group, hardware(one), one.torch),
    lambda one: (hardware(one), one.torch),
    lambda one: one.model,
    lambda one: one.vendor,
    lambda one: None,
)


@dataclass(frozen=True)
class Column:
    name: str  # a device's id, or what a group has in common
    devices: tuple[str, ...]
    hardware: str = ""
    role: str = ""  # reference or suspect


def one_each(report: Report) -> tuple[Column, ...]:
    roles = _roles(report)
    return tuple(_column([device], roles.get(device.id, "")) for device in report.devices)


def folded(report: Report) -> tuple[Column, ...]:
    """The reference device and the suspects are never grouped with healthy devices."""
    if len(report.devices) <= MOST_COLUMNS:
        return one_each(report)
    roles = _roles(report)
    reference, suspects, rest = (
        [device for device in report.devices if roles.get(device.id, "") == role]
        for role in ("reference", "suspect", "")
    )
    named = [suspects] if suspects[_SUSPECTS_BY_NAME:] else [[one] for one in suspects]
    columns = [_column([one], "reference") for one in reference]
    columns += [_column(group, "suspect") for group in named]
    groups = next(
        groups
        for fold in _FOLDS
        if len(columns) + len(groups := grouped(rest, fold)) <= MOST_COLUMNS
    )
    groups.sort(key=len, reverse=True)
    names = [_column(group).name for group in groups]
    for name, group in zip(names, groups, strict=True):
        # Groups of one model and size can differ in a driver or a library alone.
        columns.append(_column(group, with_member=names.count(name) > 1))
    return tuple(columns)


def _roles(report: Report) -> dict[str, str]:
    roles = {report.sweep.reference_device: "reference"} if report.devices[1:] else {}
    suspects = (each for each in report.findings if each.kind is Kind.SUSPECT_DEVICE)
    return roles | {device: "suspect" for each in suspects for device in each.devices}


def _column(group: Sequence[Device], role: str = "", *, with_member: bool = False) -> Column:
    models = {hardware(device) for device in group}
    builds = {device.torch for device in group}
    first = group[0]
    about = hardware(first) if len(models) == 1 else count(len(models), "model")
    about += f", torch {first.torch}" if len(builds) == 1 else f", {len(builds)} torch builds"
    if not group[1:]:
        name = first.id
    elif role:
        name = count(len(group), role)
    elif len({device.model for device in group}) == 1:
        name = f"{len(group):,} \N{MULTIPLICATION SIGN} {first.model}"
    elif len({device.vendor for device in group}) == 1:
        name = f"{len(group):,} {first.vendor} devices"
    else:
        name = f"{len(group):,} devices"
    name += f", with {first.id}" * with_member
    return Column(name, tuple(device.id for device in group), about, role)
