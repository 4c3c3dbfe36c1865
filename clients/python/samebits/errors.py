"""Every exception that samebits raises on purpose."""


class SamebitsError(Exception):
    """The base of them all."""


class InvalidRequestError(SamebitsError, ValueError):
    """Bad input: an unknown suite, flag or dtype, or a broken workload or settings file."""


class NotFoundError(SamebitsError, LookupError):
    """There is no such sweep, finding, schedule or waiver."""


class UnavailableError(SamebitsError):
    """The daemon, its store or its Ray cluster cannot be reached, or did not answer in time."""


class PermissionDeniedError(SamebitsError):
    """The daemon wants a token and got none that it knows, or the token may only read."""


class LimitError(SamebitsError):
    """The request is past one of the daemon's limits, such as the length of its queue."""
