"""What a schedule remembers of a finding."""

from dataclasses import dataclass

from samebits.records import Finding


@dataclass(frozen=True, kw_only=True)
class ReportedFinding:
    finding: Finding  # at the severity that has been reported
    vendor: str = ""  # of its first device
    baseline: str = ""  # that of the sweep which last had a say on it
    waived: bool = False  # since it was last reported, so it is due again when the waiver ends
    gone: bool = False  # kept only to overrule a baseline that still has it
    quiet: int = 0  # for what comes and goes by chance: the sweeps in a row that did not show it
