import tomllib
from datetime import datetime, timedelta
from itertools import product

import kubernetes_validate
import pytest
from cronsim import CronSim

from samebits_daemon.dispatch.ray.settings import parse_address
from tests.deploy.shipped import manifest, manifests, pods

WORKERS = {"nvidia": "cuda", "amd": "rocm", "intel": "xpu"}


def test_the_manifests_fit_kubernetes_schemas():
    built_in = [each for each in manifests() if each["kind"] != "ServiceMonitor"]
    for each in built_in + manifests("node-problem-detector"):
        kubernetes_validate.validate(each, "1.31", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(built_in[0] | {"misspelt": True}, "1.31", strict=True)


@pytest.mark.parametrize("name", ["daemon", "head", *WORKERS])
def test_a_pod_has_least_privilege(name):
    pod = pods()[name]["spec"]
    (container,) = pod["containers"]
    assert pod["automountServiceAccountToken"] is False
    assert pod["securityContext"]["runAsNonRoot"] is True
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert container["image"].startswith("registry.invalid/")
    (secret,) = (volume["secret"] for volume in pod["volumes"] if "secret" in volume)
    if name != "daemon":  # workloads run there
        assert [item["key"] for item in secret["items"]] == ["ray-token"]


@pytest.mark.parametrize(("vendor", "build"), WORKERS.items())
def test_a_worker_has_its_vendors_image_and_cards(vendor, build):
    pod = pods()[vendor]["spec"]
    (container,), (toleration,) = pod["containers"], pod["tolerations"]
    assert container["resources"]["limits"][toleration["key"]] > 0
    assert f"{vendor}.com/" in toleration["key"]
    assert f"/samebits-{build}:" in container["image"]
    rehearsed = pods()["nvidia"]["spec"]["containers"][0]
    assert (container["args"], container["env"]) == (rehearsed["args"], rehearsed["env"])


@pytest.mark.parametrize("vendor", WORKERS)
def test_the_workers_start_shortly_before_the_only_sweep(vendor):
    (schedule,) = settings()["schedules"]
    workers = manifest("CronJob", f"samebits-{vendor}")["spec"]
    midnight = datetime(2026, 1, 1)
    start, sweep = (next(CronSim(c, midnight)) for c in (workers["schedule"], schedule["cron"]))
    assert timedelta(minutes=10) < sweep - start < timedelta(minutes=30)
    assert not schedule.get("on_change")  # the workers would leave after that sweep


def test_the_daemon_finds_the_head():
    address = parse_address(settings()["ray"]["address"])
    service = manifest("Service", address.host)["spec"]
    assert service["selector"] == pods()["head"]["metadata"]["labels"]
    assert address.port in [port["port"] for port in service["ports"]]


def settings():
    return tomllib.loads(manifest("ConfigMap", "samebits-settings")["data"]["samebits.toml"])


def test_one_daemon_is_scraped_where_it_serves():
    deployment, service = manifest("Deployment")["spec"], manifest("Service")
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})
    monitor, pod = manifest("ServiceMonitor")["spec"], pods()["daemon"]
    assert selects(monitor["selector"], service["metadata"]["labels"])
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    opened = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    reached = {port["name"]: opened[port["targetPort"]] for port in service["spec"]["ports"]}
    assert settings()["http"] == f"0.0.0.0:{reached[monitor['endpoints'][0]['port']]}"
    assert settings()["listen"] == f"0.0.0.0:{reached['grpc']}"


def selects(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items()


def allowed(own, direction, other, port):
    """Whether the policies let the pod `own` hear from, or send to, a pod or a namespace."""
    labels = {name: pod["metadata"]["labels"] for name, pod in pods().items()}
    policies = [
        each["spec"]
        for each in manifests()
        if each["kind"] == "NetworkPolicy"
        and selects(each["spec"]["podSelector"], labels[own])
        and direction.title() in each["spec"]["policyTypes"]
    ]
    kind = "podSelector" if other in labels else "namespaceSelector"
    theirs = labels.get(other, {"kubernetes.io/metadata.name": other})
    return not policies or any(
        kind in peer and selects(peer[kind], theirs)
        for policy in policies
        for rule in policy.get(direction, [])
        if "ports" not in rule or port in [each["port"] for each in rule["ports"]]
        for peer in rule["from" if direction == "ingress" else "to"]
    )


def test_the_network_carries_only_what_is_needed():
    inside = ["daemon", "head", "amd"]
    ends = [*inside, "monitoring", "kube-system", "default"]
    ports = [53, 6379, 7447, 9447, 10001]
    carried = {
        (source, target, port)
        for source, target, port in product(ends, ends, ports)
        if source != target and {source, target} & set(inside)
        if source not in inside or allowed(source, "egress", target, port)
        if target not in inside or allowed(target, "ingress", source, port)
    }
    assert carried == {
        ("daemon", "head", 10001),
        *product(["monitoring", "amd"], ["daemon"], [9447]),
        *product(inside, ["kube-system"], [53]),
        *product(["head"], ["amd"], ports),
        *product(["amd"], ["head"], ports),
    }
