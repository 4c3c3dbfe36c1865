"""podman, with a store of the tests' own, and the images that they build."""

import fcntl
import resource
import subprocess
from contextlib import contextmanager
from functools import cache

from tests.deploy.namespaces import TOOLS, namespace, require_tools
from tests.deploy.shipped import DEPLOY, ROOT, compose, output

BASE = "localhost/debian-with-python"
_RUN = "/run/samebits-tests"
# By default podman asks for higher limits than a machine may allow.
_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
_LIMITS = [f"nofile={_FILES}:{_FILES}", "nproc=16384:16384"]


@cache
def podman():
    """The command. It has no registry, and uses none of this machine's images or networks."""
    require_tools()
    (TOOLS / "containers.conf").write_text(f"""
        [containers]
        default_ulimits = {_LIMITS}
        log_driver = "k8s-file"
        [network]
        network_backend = "netavark"
        network_config_dir = "{_RUN}/networks"
        [engine]
        runtime = "runc"  # crun needs cgroups that are all of one version
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        pull_policy = "never"
        tmp_dir = "{_RUN}/podman"
    """)
    folders = [f"--root={TOOLS / 'containers'}", f"--runroot={_RUN}/containers"]
    return ["env", f"CONTAINERS_CONF={TOOLS / 'containers.conf'}", "podman", *folders]


@contextmanager
def engine():
    """A namespace for containers. Tests take turns, because they share the store."""
    with namespace() as inside, (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        remove = [*podman(), "rm", "--all", "--force", "--volumes", "--time=0"]
        inside(*remove)  # those of a run that was killed
        try:
            yield inside
        finally:
            inside(*remove)


def closed_network(inside, addresses):
    """Makes a network with no way out. Returns the options that join it, for each host's name."""
    inside(
        *podman(),
        "network",
        "create",
        "--internal",
        "--disable-dns",
        "--subnet=10.77.0.0/24",
        "closed",
    )
    common = ["--network=closed", "--dns=127.0.0.1", "--pids-limit=-1"]
    common += [f"--add-host={name}:{address}" for name, address in addresses.items()]
    return {name: [*common, f"--ip={address}"] for name, address in addresses.items()}


def build(tag, file, *options):
    """Only this reaches the network, for Debian's packages. Unchanged layers are kept."""
    if subprocess.run([*podman(), "image", "exists", BASE]).returncode:
        output(*podman(), "import", TOOLS / "base.tar", BASE)
    wheels = f"--volume={TOOLS / 'wheels'}:/wheels:ro"
    common = ["--pull-never", "--network=host", "--format=docker", wheels]
    common += [f"--ulimit={limit}" for limit in _LIMITS]
    output(*podman(), "build", *common, f"--file={file}", f"--tag={tag}", *options, ROOT)
    output(*podman(), "image", "prune", "--force")
    return tag


@cache
def shipped_image():
    tag = compose()["services"]["samebits"]["image"]
    return build(
        tag, DEPLOY / "Dockerfile", "--build-arg=BUILD=cpu", f"--build-arg=PYTHON_IMAGE={BASE}"
    )
