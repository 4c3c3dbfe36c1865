"""What a schedule remembers of a finding."""

from dataclasses import dataclass

from samebits.records import Finding


@dataclass(frozen=True, kw_only=True)
class ReportedFinding:
    finding: Finding  # at the severity that has been reported
    vendor: str = ""  # of its first device
    baseline: str = ""  # the baseline of the sweep that last updated this record
    waived: bool = False  # waived since it was last reported, so report it when the waiver ends
    gone: bool = False  # fixed, but kept because the baseline still has it
    quiet: int = 0  # for an intermittent finding: how many sweeps in a row did not show it
