"""A Ray cluster such as a user would have, on loopback: one that samebits joins by address."""

import ctypes
import json
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from samebits_daemon.dispatch.process.scratch import kill_group_members
from samebits_daemon.dispatch.ray.driver_link import ray_scratch
from samebits_daemon.dispatch.ray.settings import NODE_OPTIONS, quiet_environment


class UserCluster:
    def __init__(self, process, environment):
        self._process = process
        self.address = ""
        # What a process needs in its environment to join.
        self.environment = {key: environment[key] for key in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}

    def add_node(self, name, environment=None, **options):
        """Start a node with these variables on top of the cluster's. Returns its raylet's pid.

        The option `network` is the path of a network namespace to start it in.
        """
        print(
            json.dumps([{"NODE_NAME": name, **(environment or {})}, options]),
            file=self._process.stdin,
            flush=True,
        )
        for line in self._process.stdout:
            if line.startswith("started "):
                _, self.address, raylet = line.split()
                return int(raylet)
        raise RuntimeError("the test cluster did not start: see its standard error")


@contextmanager
def user_cluster(head="head", environment=None, *, variables=None, **options):
    """Yields a UserCluster of one node. Meanwhile this process's environment holds its token.

    `environment` is for the head, and `variables` are for every node.
    """
    scratch = ray_scratch()
    quiet = quiet_environment(os.environ, scratch.folder)
    quiet["TMPDIR"] = str(scratch.folder)  # agents still alive at the end leave nothing either
    # Notice a dead node in seconds.
    quiet |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    quiet |= variables or {}
    with subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=quiet,
        start_new_session=True,
    ) as process:
        scratch.watch(process.pid)
        try:
            cluster = UserCluster(process, quiet)
            cluster.add_node(head, environment, **options)
            with mock.patch.dict(os.environ, cluster.environment):
                yield cluster
        finally:
            kill_group_members({process.pid})
            scratch.close()


@contextmanager
def _within(network):
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    with Path("/proc/self/ns/net").open() as own, Path(network).open() as other:
        enter(other)
        try:
            yield
        finally:
            enter(own)


def _serve():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for line in sys.stdin:
        environment, options = json.loads(line)
        place = _within(options.pop("network")) if "network" in options else nullcontext()
        with mock.patch.dict(os.environ, environment), place:
            node = cluster.add_node(**{**NODE_OPTIONS, **options})
        raylet = node.all_processes["raylet"][0].process.pid
        print("started", cluster.address, raylet, flush=True)


if __name__ == "__main__":
    _serve()
