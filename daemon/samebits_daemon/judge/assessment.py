"""Applies a rule to the evidence so far, and returns what else the rule would need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from samebits_daemon.judge.evidence import CheckEvidence, Need

Conclusion = TypeVar("Conclusion")


@dataclass(frozen=True)
class Assessment(Generic[Conclusion]):
    conclusion: Conclusion  # final if none of the needs can be met
    needs: set[Need]
    rerun_for: set[tuple[str, bool]]  # see `CheckEvidence.rerun_for`


def assess(
    evidence: CheckEvidence, rule: Callable[[CheckEvidence], Conclusion]
) -> Assessment[Conclusion]:
    """Apply the rule to a copy of the evidence, and collect what the rule asked for."""
    own = replace(evidence, needs=set(), rerun_for=set())
    return Assessment(rule(own), own.needs, own.rerun_for)
