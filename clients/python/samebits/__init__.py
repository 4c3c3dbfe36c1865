"""The samebits client: do the same inputs give the same bits?"""

from typing import TYPE_CHECKING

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
    Inventory,
    Kind,
    Observation,
    Report,
    Severity,
    State,
    Status,
    Sweep,
    SweepRequest,
    Unreached,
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
    "AsyncClient",
    "Check",
    "Client",
    "ConfigSummary",
    "Coverage",
    "Device",
    "Divergence",
    "Finding",
    "FindingCount",
    "InvalidRequestError",
    "Inventory",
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
    "Unreached",
    "workload",
]
