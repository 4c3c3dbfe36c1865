"""The one table between samebits' errors and gRPC's status codes."""

from grpc import StatusCode

from samebits.errors import (
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    SamebitsError,
    UnavailableError,
)

# An error is sent as the first code that it has here.
_TABLE: tuple[tuple[type[SamebitsError], StatusCode], ...] = (
    (InvalidRequestError, StatusCode.INVALID_ARGUMENT),
    (NotFoundError, StatusCode.NOT_FOUND),
    (PermissionDeniedError, StatusCode.PERMISSION_DENIED),
    (PermissionDeniedError, StatusCode.UNAUTHENTICATED),
    (LimitError, StatusCode.RESOURCE_EXHAUSTED),
    (UnavailableError, StatusCode.UNAVAILABLE),
    (UnavailableError, StatusCode.DEADLINE_EXCEEDED),
    (UnavailableError, StatusCode.CANCELLED),
    (UnavailableError, StatusCode.UNIMPLEMENTED),  # an older daemon, or some other server
)


def code_of(error: Exception) -> StatusCode:
    return next((code for kind, code in _TABLE if isinstance(error, kind)), StatusCode.INTERNAL)


def error_of(code: StatusCode) -> type[SamebitsError]:
    return next((kind for kind, listed in _TABLE if listed is code), SamebitsError)
