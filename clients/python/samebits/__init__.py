"""The samebits client: do the same inputs give the same bits?"""

from typing import TYPE_CHECKING

from samebits._check import CheckFailedError, FindingWarning, check
from samebits._invariances import Batch, Cache, Padding
from samebits._workload import workload
from samebits.errors import (
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    SamebitsError,
    UnavailableError,
)
from samebits.records import (
    Agreement,
    Baseline,
    Change,
    Check,
    ConfigSummary,
    Coverage,
    Device,
    Diff,
    Divergence,
    Explanation,
    Finding,
    FindingCount,
    FirstOp,
    Fix,
    Inventory,
    Kind,
    Observation,
    Report,
    Reproducer,
    Schedule,
    Severity,
    State,
    Status,
    Suspect,
    Sweep,
    SweepRequest,
    Tolerance,
    Tolerances,
    Uncompared,
    Unreached,
    Waiver,
)

# Workload files import this package in every runner, where gRPC would cost time and threads.
if TYPE_CHECKING:
    from samebits._async_client import AsyncClient
    from samebits._client import Client
else:

    def __getattr__(name):
        if name == "Client":
            from samebits._client import Client

            return Client
        if name == "AsyncClient":
            from samebits._async_client import AsyncClient

            return AsyncClient
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Agreement",
    "AsyncClient",
    "Baseline",
    "Batch",
    "Cache",
    "Change",
    "Check",
    "CheckFailedError",
    "Client",
    "ConfigSummary",
    "Coverage",
    "Device",
    "Diff",
    "Divergence",
    "Explanation",
    "Finding",
    "FindingCount",
    "FindingWarning",
    "FirstOp",
    "Fix",
    "InvalidRequestError",
    "Inventory",
    "Kind",
    "LimitError",
    "NotFoundError",
    "Observation",
    "Padding",
    "PermissionDeniedError",
    "Report",
    "Reproducer",
    "SamebitsError",
    "Schedule",
    "Severity",
    "State",
    "Status",
    "Suspect",
    "Sweep",
    "SweepRequest",
    "Tolerance",
    "Tolerances",
    "UnavailableError",
    "Uncompared",
    "Unreached",
    "Waiver",
    "check",
    "workload",
]
