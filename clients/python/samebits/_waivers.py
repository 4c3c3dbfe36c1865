"""The waivers that go with a report or a diff."""

from collections.abc import Iterable

from samebits.records import Finding, Waiver


def named_by(findings: Iterable[Finding], waivers: Iterable[Waiver]) -> tuple[Waiver, ...]:
    named = {finding.waiver for finding in findings}
    return tuple(waiver for waiver in waivers if waiver.id in named)
