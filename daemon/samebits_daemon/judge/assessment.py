"""Applies a rule to the evidence so far, and returns what else the rule would need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from samebits_daemon.judge.docket import Docket, Wanted

Conclusion = TypeVar("Conclusion")


@dataclass(frozen=True)
class Assessment(Generic[Conclusion]):
    conclusion: Conclusion  # it stands if none of the needs can be met
    needs: set[Wanted]
    questioned: set[tuple[str, bool]]  # see `Docket.questioned`


def assess(docket: Docket, rule: Callable[[Docket], Conclusion]) -> Assessment[Conclusion]:
    """The docket is not changed."""
    own = replace(docket, wants=set(), questioned=set())
    return Assessment(rule(own), own.wants, own.questioned)
