"""Finds Ray's address, and holds every setting that keeps Ray from contacting anything else.

By default Ray contacts cloud metadata addresses, sends a usage report even with statistics off, and
uses a public DNS server to find its own address.
"""

import secrets
import site
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from samebits import _address
from samebits.errors import InvalidRequestError, UnavailableError
from samebits_daemon.dispatch.device_masks import MASK_VARIABLES

_CLIENT = "ray://"
_PATH_VARIABLES = (
    "RAY_AUTH_TOKEN_PATH",
    "RAY_TLS_CA_CERT",
    "RAY_TLS_SERVER_CERT",
    "RAY_TLS_SERVER_KEY",
)

# Every resource is given, so that Ray detects none: detecting TPUs contacts a metadata address. The
# agents need no resources, and with no CPUs Ray starts no idle workers.
NODE_OPTIONS: Mapping[str, object] = {
    "num_cpus": 0,
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "object_store_memory": 256 << 20,
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,
}


@dataclass(frozen=True)
class RayAddress:
    host: str
    port: int
    client: bool = False  # through Ray Client, from a machine that need not be a node

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{_CLIENT * self.client}{host}:{self.port}"

    @property
    def loopback(self) -> bool:
        return _address.Address(self.host, self.port).loopback


def parse_address(text: str) -> RayAddress:
    rest = text.strip().removeprefix(_CLIENT)
    try:
        parts = urlsplit(f"//{rest}")
        if parts.hostname and parts.port and parts.netloc == rest and "@" not in rest:
            parts.hostname.encode("idna")
            return RayAddress(parts.hostname, parts.port, client=rest != text.strip())
    except ValueError:
        pass
    raise InvalidRequestError(
        f"{text!r} is not a Ray address: give the head's HOST:PORT (the port is usually 6379), "
        "ray://HOST:PORT or auto"
    )


def find_address(environment: Mapping[str, str]) -> RayAddress:
    """Resolve `auto`. Ray's own search would turn a loopback address into an outside one."""
    if (given := environment.get("RAY_ADDRESS", "")) not in ("", "auto"):
        return parse_address(given)
    temporary = environment.get("RAY_TMPDIR") or environment.get("TMPDIR") or "/tmp"
    try:
        return parse_address(Path(temporary, "ray", "ray_current_cluster").read_text())
    except OSError:
        raise UnavailableError(
            "no Ray cluster was started on this machine, and RAY_ADDRESS is not set"
        ) from None


def quiet_environment(
    inherited: Mapping[str, str], folder: Path, address: RayAddress | None = None
) -> dict[str, str]:
    """The environment for any process that imports ray.

    Without an address it is for starting a private cluster, whose files go in `folder`, with
    NODE_OPTIONS for each node. With one, it is for joining a user's.
    """
    # Our Ray processes use no card, and Ray refuses some combinations of masks.
    environment = {name: value for name, value in inherited.items() if name not in MASK_VARIABLES}
    if address is None:
        environment = {k: value for k, value in environment.items() if not k.startswith("RAY_")}
        home = folder / "home"
        home.mkdir(exist_ok=True)
        (folder / "ray").mkdir(exist_ok=True)
        # There is no flag for it: only this file stops the head asking for cloud metadata.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        environment |= {
            "HOME": str(home),
            "PYTHONUSERBASE": site.getuserbase(),  # `pip --user` installs are found through HOME
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # A workload that takes too much memory should kill its runner. Ray would kill the
            # agent.
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_worker_niceness": "0",  # runners inherit it, and their deadlines are in wall time
        }
    else:
        environment.pop("RAY_ADDRESS", None)
        for name in environment.keys() & _PATH_VARIABLES:  # the driver changes folder
            environment[name] = str(Path(environment[name]).absolute())
        # By default Ray tries a head that does not answer twenty times.
        environment.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
        environment.setdefault("RAY_py_gcs_connect_timeout_s", "5")
    if address is None or address.loopback:
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, loopback only
    return environment | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call that comes after a shutdown starts a cluster
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }
