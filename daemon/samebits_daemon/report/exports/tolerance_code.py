"""Tolerances as Python, for torch's own tests. Users' names appear only as literals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from samebits.records import Tolerance, Tolerances

_Key = tuple[str, str, str, str, str]  # workload, dtype, check or form, config, device type

_TABLE = """\
import torch

# By workload, dtype, check, config and device type.
{name} = {{
{entries}}}
"""
_ASSERT_CLOSE = '''

def assert_close(actual, expected, *key):
    """Round a float64 `expected` to the dtype of `actual` first."""
    torch.testing.assert_close(actual, expected, equal_nan=True, **TOLERANCES[key])
'''
_GRADCHECK = '''

def gradcheck(function, inputs, *key, **options):
    """torch's gradcheck or gradgradcheck, whichever the key names."""
    return getattr(torch.autograd, key[2])(function, inputs, **NONDET_TOLS[key], **options)
'''
_OPINFO = """\
import torch
from torch.testing._internal.common_device_type import tol, toleranceOverride
from torch.testing._internal.opinfo.core import DecorateInfo

# For OpInfo(decorators=...), by op and config. Name a test class and a test to narrow one.
DECORATORS = {{
{decorators}}}

# For OpInfo(gradcheck_nondet_tol=...), likewise.
GRADCHECK_NONDET_TOL = {{
{nondet_tols}}}
"""


def snippet(kind: str, found: Tolerances) -> str:
    """A module that needs only torch."""
    checks, write = _KINDS[kind]
    rows: dict[_Key, list[Tolerance]] = defaultdict(list)
    for one in (each for each in found.tolerances if each.check in checks):
        check = one.variant or str(one.check)
        rows[one.workload, one.dtype, check, one.config, one.device_type].append(one)
    # Models that share a device type share a key, which takes the widest and needs them all.
    refusals = {key: next((t.refusal for t in same if t.refusal), "") for key, same in rows.items()}
    left_out = (f"# {key!a}: {why!a}\n" for key, why in refusals.items() if why)
    return (
        f"# Measured by samebits, with a margin of {found.margin:g}, on sweep {found.sweep!a}.\n"
        + write({key: same for key, same in rows.items() if not refusals[key]})
        + ("\n\n# No tolerance is advised for:\n" if any(refusals.values()) else "")
        + "".join(left_out)
    )


def _widest(rows: Iterable[Tolerance], field: str) -> float:
    return max(getattr(row, field) or 0.0 for row in rows)


def _keywords(rows: Sequence[Tolerance], *fields: str) -> str:
    return ", ".join(f"{field}={_widest(rows, field)!r}" for field in fields)


def _table(name: str, rows: dict[_Key, list[Tolerance]], *fields: str) -> str:
    def entries() -> Iterator[str]:
        for (workload, dtype, *rest), same in rows.items():
            key = ", ".join([ascii(workload), f"torch.{dtype}", *map(ascii, rest)])
            seeded = "atol" in fields and any(each.against == ("runs",) for each in same)
            remark = "  # random: only between runs under one seed" if seeded else ""
            yield f"    ({key}): dict({_keywords(same, *fields)}),{remark}\n"

    return _TABLE.format(name=name, entries="".join(entries()))


def _opinfo(rows: dict[_Key, list[Tolerance]]) -> str:
    """A test keeps only its last toleranceOverride, so one must hold all of a device's dtypes."""
    overrides: dict[tuple[str, str], dict[str, dict[str, list[Tolerance]]]] = defaultdict(dict)
    nondet: dict[tuple[str, str], list[Tolerance]] = defaultdict(list)
    for (workload, dtype, _, config, device_type), same in rows.items():
        if _widest(same, "nondet_tol"):
            nondet[workload, config] += same
        elif _widest(same, "atol") or _widest(same, "rtol"):
            by_dtype = overrides[workload, config].setdefault(device_type, defaultdict(list))
            by_dtype[dtype] += same
    lines = []
    for key, by_device_type in overrides.items():
        lines.append(f"    {key!a}: (")
        for device_type, by_dtype in by_device_type.items():
            lines += ["        DecorateInfo(", "            toleranceOverride({"]
            lines += [
                f"                torch.{dtype}: tol({_keywords(same, 'atol', 'rtol')}),"
                for dtype, same in by_dtype.items()
            ]
            lines += ["            }),", f"            device_type={device_type!a},", "        ),"]
        lines.append("    ),")
    return _OPINFO.format(
        decorators="".join(f"{line}\n" for line in lines),
        nondet_tols="".join(
            f"    {key!a}: {_widest(same, 'nondet_tol')!r},\n" for key, same in nondet.items()
        ),
    )


_RESULTS, _GRADCHECKS = ("forward", "backward"), ("gradcheck", "gradgradcheck")
_KINDS: dict[str, tuple[tuple[str, ...], Callable[[dict[_Key, list[Tolerance]]], str]]] = {
    "assert_close": (
        (*_RESULTS, "variants", "transforms"),
        lambda rows: _table("TOLERANCES", rows, "atol", "rtol") + _ASSERT_CLOSE,
    ),
    "gradcheck": (_GRADCHECKS, lambda rows: _table("NONDET_TOLS", rows, "nondet_tol") + _GRADCHECK),
    "opinfo": (_RESULTS + _GRADCHECKS, _opinfo),
}
