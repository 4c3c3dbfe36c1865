"""Checks that an extra is installed, without importing its packages."""

from importlib.util import find_spec

from samebits.errors import InvalidRequestError

_CLI = ("click", "rich", "msgspec", "sqlalchemy", "alembic", "xxhash", "numpy", "psutil")
_RUNNER = (*_CLI, "torch", "ml_dtypes", "expecttest", "cloudpickle")
_DAEMON = (
    *_RUNNER,
    "ray",
    "grpc_health",
    "grpc_reflection",
    "prometheus_client",
    "pydantic",
    "cronsim",
    "tzdata",
)
MODULES = {"cli": _CLI, "runner": _RUNNER, "daemon": _DAEMON}
_PURPOSES = {
    "cli": "the command line",
    "runner": "using this machine's devices",
    "daemon": "using Ray, or serving,",
}
_MORE = {"cli": "\nTo run sweeps as well, take '.[runner]'; to serve them, '.[daemon]'."}


def missing(extra: str) -> list[str]:
    return [name for name in MODULES[extra] if find_spec(name) is None]


def require(extra: str) -> None:
    if names := missing(extra):
        raise InvalidRequestError(
            f"{_PURPOSES[extra]} needs the `{extra}` extra (missing: {', '.join(names)}).\n"
            f"In a checkout of samebits, run: pip install '.[{extra}]'{_MORE.get(extra, '')}"
        )
