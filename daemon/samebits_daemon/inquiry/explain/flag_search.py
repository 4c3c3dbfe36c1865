"""Searches for the smallest sets of flags that remove a finding. Every trial costs a process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from samebits.records import Fix, FlagValue
from samebits_daemon.inquiry.explain.confidence import WANTED
from samebits_daemon.model.flags.cures import Cure
from samebits_daemon.model.flags.values import FLAGS, Flags, spell_flags

_MOST_COMBINATIONS = 3
_EAGER = {"compile": False}


class Tester(Protocol):
    def is_gone(self, flags: Flags) -> bool:
        """A quick test of whether the flags remove the finding. False if the case does not run."""

    def confirm(self, flags: Flags) -> Fix | None: ...

    def failure(self, flags: Flags) -> str:
        """Why the case did not run under flags that were tried, or ""."""


@dataclass
class Found:
    fixes: list[Fix] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def search(
    cures: Sequence[Cure], tester: Tester, say: Callable[[str], object], found: Found
) -> None:
    """Tries each cure alone. If none helps, tries all at once and then drops those not needed.

    It adds to `found` as it goes, so that an interruption loses nothing.
    """
    verdicts: dict[str, bool] = {}

    def is_gone(flags: Flags) -> bool:
        if (name := spell_flags(flags)) not in verdicts:
            say(f"trying {name}")
            verdicts[name] = tester.is_gone(flags)
        return verdicts[name]

    def settle(flags: Flags) -> bool:
        """Records what these flags do. Returns whether the case ran and the finding stayed."""
        if is_gone(flags) and (fix := tester.confirm(flags)):
            found.fixes[:] = sorted([*found.fixes, fix], key=_rank)
        elif failure := tester.failure(flags):
            found.notes.append(f"Under {spell_flags(flags)} the case does not run ({failure}).")
        else:
            found.tried.append(spell_flags(flags))
            return True
        return False

    idle: list[Flags] = []
    for place, cure in enumerate(cures):
        fixed_by = {name for fix in found.fixes for name in fix.flags}
        if any(FLAGS[name].needs == "compile" for name in fixed_by):
            left = ", ".join(spell_flags(each.flags) for each in cures[place:] if not each.narrows)
            if left:
                found.notes.append(f"Not tried, since each would compile it again: {left}.")
            break
        if (not cure.narrows or cure.narrows in fixed_by) and settle(cure.flags):
            idle += [cure.flags] if cure.flags != _EAGER else []
    if all(fix.flags == _EAGER for fix in found.fixes) and len(idle := compatible(idle)) > 1:
        for flags in _smallest(idle, is_gone) if is_gone(joined(idle)) else [joined(idle)]:
            settle(flags)


def _rank(fix: Fix) -> tuple[bool, bool, float, int]:
    # Turning the compiler off can look fast on a small case, but its user never wants that.
    doubtful = (fix.confidence or 0.0) < WANTED
    return doubtful, fix.flags == _EAGER, fix.slowdown or float("inf"), len(fix.flags)


def compatible(sets: Sequence[Flags]) -> list[Flags]:
    """Where several sets give a value to one flag, keeps only the first."""
    kept: list[Flags] = []
    for flags in sets:
        if not flags.keys() & joined(kept).keys():
            kept.append(flags)
    return kept


def joined(sets: Sequence[Flags]) -> dict[str, FlagValue]:
    return {name: value for flags in sets for name, value in flags.items()}


def _smallest(sets: list[Flags], is_gone: Callable[[Flags], bool]) -> Iterator[Flags]:
    """Combinations from which no flag can be dropped, given that all together help."""

    def reduced(kept: list[Flags]) -> list[Flags]:
        for flags in reversed(kept):  # the slowest are last, so try to drop those first
            fewer = [each for each in kept if each != flags]
            kept = fewer if len(fewer) > 1 and is_gone(joined(fewer)) else kept
        return kept

    found = [reduced(sets)]
    for flags in found[0]:
        others = [each for each in sets if each != flags]
        known = any(flags not in each for each in found) or len(found) >= _MOST_COMBINATIONS
        if not known and len(others) > 1 and is_gone(joined(others)):
            found.append(reduced(others))
    return map(joined, found)
