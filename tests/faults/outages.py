"""One daemon through a cluster's outages: `python -m tests.faults.outages FOLDER`.

It must be run in a network namespace of its own. It prints what it saw as JSON.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from samebits import Client
from tests.dispatch.cluster import user_cluster
from tests.server.daemon import eventually, series, started

NEAR, FAR, PORT = "10.77.0.1", "10.77.0.2", 6379
VICTIMS = ("cut", "killed", "stopped")
WORKLOADS = """
import os, pathlib, time
import samebits, torch

@samebits.workload(inputs=lambda: (torch.arange(4.0),))
def early(x):
    return x + 1

@samebits.workload(inputs=lambda: (torch.arange(4.0),))
def late(x):
    if os.environ["NODE_NAME"] != "head":
        pathlib.Path({folder!r}, os.environ["NODE_NAME"]).touch()
        time.sleep(600)
    return x + 2
"""


def said(daemon):
    """What the daemon says of Ray, and of itself."""
    with grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        health = {
            name or "daemon": health_pb2.HealthCheckResponse.ServingStatus.Name(
                check(health_pb2.HealthCheckRequest(service=name), timeout=60).status
            )
            for name in ("", "ray")
        }
    text = daemon.scrape()
    return health | {
        name: next((value for _, value in series(text, f"ray_{name}")), None)
        for name in ("up", "nodes")
    }


def once_it_says(daemon, /, **wanted):
    def agreeing():
        time.sleep(0.2)
        return now if wanted.items() <= (now := said(daemon)).items() else None

    return eventually(agreeing, 240)


def ip(command, network=None):
    prefix = ["nsenter", f"--net={network}"] if network else []
    subprocess.run([*prefix, "ip", *command.split()], check=True)


@contextmanager
def far_side():
    """Yields the path of a second namespace, at the other end of a cable."""
    command = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        there = f"/proc/{holder.pid}/ns/net"
        ip(f"link add name near type veth peer name far netns {holder.pid}")
        for network, link, address in ((None, "near", NEAR), (there, "far", FAR)):
            ip(f"address add {address}/24 dev {link}", network)
            ip(f"link set dev {link} up", network)
            ip("link set dev lo up", network)
        yield there


def lose_nodes(daemon, client, cluster, there, folder):
    raylets = {name: cluster.add_node(name, node_ip_address=NEAR) for name in VICTIMS[1:]}
    cluster.add_node("cut", node_ip_address=FAR, network=there)
    options = {"configs": ["default"], "checks": ["forward"], "processes": 1}
    sweep = client.start_sweep("pair", timeout_seconds=600, **options)

    def all_are_at_work():
        now = client.get_sweep(sweep.id)
        assert not now.state.finished, now
        time.sleep(0.2)
        waiting = all((folder / name).exists() for name in VICTIMS)
        return waiting and len(list(client.list_observations(sweep.id))) == 5

    eventually(all_are_at_work, 400)
    cluster.add_node("joined", node_ip_address=NEAR)
    began = time.monotonic()
    ip("address flush dev far", there)  # packets vanish, and no connection is reset
    os.kill(raylets["killed"], signal.SIGKILL)
    os.kill(raylets["stopped"], signal.SIGSTOP)
    *_, sweep = client.watch_sweep(sweep.id)
    seconds = time.monotonic() - began
    once_it_says(daemon, nodes=2)
    return {
        "seconds": seconds,
        "id": sweep.id,
        "state": sweep.state,
        "coverage": asdict(sweep.coverage),
        "observations": [asdict(each) for each in client.list_observations(sweep.id)],
        "findings": [each.message for each in client.list_findings(sweep.id)],
        "next": [device.node for device in client.list_devices() if device.vendor == "cpu"],
    }


def lose_head(client, folder):
    """While the one other node that is left is at work."""
    options = {"configs": ["default"], "checks": ["forward"], "processes": 1}
    sweep = client.start_sweep("pair", timeout_seconds=600, **options)
    eventually(
        lambda: (folder / "joined").exists() and len(list(client.list_observations(sweep.id))) == 3,
        400,
    )
    (gcs,) = (p for p in psutil.Process().children(True) if p.name() == "gcs_server")
    gcs.kill()
    *_, sweep = client.watch_sweep(sweep.id)
    ended = sorted((o.device, o.workload, o.status) for o in client.list_observations(sweep.id))
    return {"state": sweep.state, "ended": ended, "findings": list(client.list_findings(sweep.id))}


def refused(daemon, client):
    words = once_it_says(daemon, up=0, ray="NOT_SERVING")
    sweep = client.sweep("pair").sweep
    return {"said": words, "state": sweep.state, "error": sweep.error}


def main(folder):
    assert not any(link.isup for link in psutil.net_if_stats().values()), "not a new namespace"
    (folder / "pair.py").write_text(WORKLOADS.format(folder=str(folder)))
    (folder / "settings.toml").write_text('suites = ["pair.py"]\nreference_device = "head"\n')
    access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    head = {"node_ip_address": NEAR, "gcs_server_port": PORT}
    head["variables"] = access | {"RAY_health_check_timeout_ms": "3000"}
    head["variables"]["RAY_gcs_rpc_server_reconnect_timeout_s"] = "10"
    options = ["--settings", folder / "settings.toml", "--ray", f"{NEAR}:{PORT}"]
    environment = access | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    seen = {}
    with (
        far_side() as there,
        started(folder, *options, environment=environment) as daemon,
        Client(daemon.address) as client,
    ):
        seen["at_start"] = refused(daemon, client)
        with user_cluster(**head) as cluster:
            seen["joined"] = once_it_says(daemon, up=1, ray="SERVING")
            seen["sweep"] = lose_nodes(daemon, client, cluster, there, folder)
            ours = psutil.Process(daemon.process.pid).children(recursive=True)
            seen["beheaded"] = lose_head(client, folder)
            seen["headless"] = refused(daemon, client)
            seen["headless"]["old_sweep"] = client.get_sweep(seen["sweep"]["id"]).state
        with user_cluster(**head):
            seen["rejoined"] = once_it_says(daemon, up=1, ray="SERVING")
            seen["left_behind"] = [each.cmdline() for each in ours if each.is_running()]
    print(json.dumps(seen | {"log": daemon.log.read_text()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
