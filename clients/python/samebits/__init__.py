"""The samebits client: do the same inputs give the same bits?"""

from samebits._workload import workload
from samebits.errors import InvalidRequestError, NotFoundError, SamebitsError, UnavailableError
from samebits.records import (
    Check,
    ConfigSummary,
    Coverage,
    Device,
    Divergence,
    Finding,
    FindingCount,
    Kind,
    Observation,
    Report,
    Severity,
    State,
    Status,
    Sweep,
    SweepRequest,
)

__all__ = [
    "Check",
    "ConfigSummary",
    "Coverage",
    "Device",
    "Divergence",
    "Finding",
    "FindingCount",
    "InvalidRequestError",
    "Kind",
    "NotFoundError",
    "Observation",
    "Report",
    "SamebitsError",
    "Severity",
    "State",
    "Status",
    "Sweep",
    "SweepRequest",
    "UnavailableError",
    "workload",
]
