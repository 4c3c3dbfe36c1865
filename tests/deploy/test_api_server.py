"""The manifests on Kubernetes' own API server, controllers and scheduler.

There is no kubelet. The nodes are only objects, and the test reports how their pods end.
"""

import json
import os
import secrets
import shutil

import pytest
import yaml

from tests.deploy.hosts import FLEET_GUIDE, blocks
from tests.deploy.namespaces import TOOLS, namespace
from tests.deploy.shipped import DEPLOY, output, pods
from tests.server.daemon import eventually

pytestmark = pytest.mark.slow

PROGRAMS = TOOLS / "kubernetes/bin"
CARDS = "nvidia.com/gpu"


class Cluster:
    def __init__(self, inside, folder):
        self.inside, self.folder = inside, folder
        self.environment = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "config"),
        }

    def start(self):
        folder, token = self.folder, secrets.token_hex()
        output("openssl", "genrsa", "-out", folder / "key")
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = "--server=https://127.0.0.1:6443 --certificate-authority=apiserver.crt"
        self(f"""
            kubectl config set-cluster test {server}
            kubectl config set-credentials admin --token={token}
            kubectl config set-context test --cluster=test --user=admin --namespace=samebits
            kubectl config use-context test
        """)
        self.serve("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        self.serve(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", "--service-cluster-ip-range=10.96.0.0/16"),
            *("--bind-address=127.0.0.1", "--advertise-address=10.96.0.1", f"--cert-dir={folder}"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
            *(f"--service-account-{kind}key-file={folder}/key" for kind in ("", "signing-")),
            "--service-account-issuer=https://127.0.0.1:6443",
        )
        eventually(lambda: not self.run("kubectl get --raw /readyz").returncode)
        common = [f"--kubeconfig={folder}/config", "--secure-port=0", "--leader-elect=false"]
        self.serve("kube-scheduler", *common)
        self.serve("kube-controller-manager", *common, "--controllers=*,-node-lifecycle-controller")

    def serve(self, name, *options):
        self.inside.start(PROGRAMS / name, *options, log=self.folder / f"{name}.log")

    def run(self, script, **options):
        script = f"cd {self.folder}\n{script}"
        return self.inside.run("bash", "-ec", script, env=self.environment, **options)

    def __call__(self, script, **options):
        done = self.run(script, **options)
        # A workload that breaks the pod security level is accepted with a warning.
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout

    def create(self, kind, name, api="v1", labels=None, **rest):
        made = {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels}}
        self("kubectl create --filename -", input=json.dumps(made | rest))

    def add_node(self, name):
        room = {"cpu": "64", "memory": "512Gi", "pods": "100", CARDS: "8"}
        labels = {"kubernetes.io/hostname": name, f"{CARDS}.present": "true"}
        self.create("Node", name, labels=labels, status={"capacity": room, "allocatable": room})
        self(f"kubectl taint node {name} node.kubernetes.io/not-ready-")

    def define(self, kind):
        """Stands in for the definition that the Prometheus operator installs."""
        names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        versions = [version | {"schema": {"openAPIV3Schema": anything}}]
        spec = {"group": group, "names": names, "scope": "Namespaced", "versions": versions}
        name = f"{names['plural']}.{group}"
        self.create("CustomResourceDefinition", name, "apiextensions.k8s.io/v1", spec=spec)
        self(f"kubectl wait --for condition=established crd/{name}")

    def pods(self, namespace="samebits"):
        return json.loads(self(f"kubectl get pods --namespace {namespace} --output json"))["items"]

    def wanting_cards(self):
        """The pods that hold cards or wait for them."""
        return [
            pod
            for pod in self.pods()
            if any("gpu" in name for name in pod["spec"]["containers"][0]["resources"]["limits"])
            and pod["status"]["phase"] not in ("Succeeded", "Failed")
        ]

    def holders(self):
        return {pod["spec"].get("nodeName"): pod for pod in self.wanting_cards()}

    def end(self, pod, phase):
        patch = json.dumps({"status": {"phase": phase}})
        self(f"kubectl patch pod {pod['metadata']['name']} --subresource status --patch '{patch}'")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    shutil.copytree(DEPLOY, folder / "deploy", ignore=shutil.ignore_patterns("secrets"))
    workers = folder / "deploy/kubernetes/workers.yaml"
    text = workers.read_text()
    for key in ("completions", "parallelism"):
        text = text.replace(f"{key}: 1", f"{key}: 3", 1)
    workers.write_text(text.replace("suspend: false", "suspend: true"))  # whatever the time is
    with namespace() as inside:
        cluster = Cluster(inside, folder)
        cluster.start()
        cluster.define("ServiceMonitor"), cluster.define("PrometheusRule")
        cluster.add_node("one"), cluster.add_node("two")
        cluster(*blocks(FLEET_GUIDE, "1. Make the secrets"))
        _, install, _ = blocks(FLEET_GUIDE, "Kubernetes")
        cluster("\n".join(line for line in install.splitlines() if "port-forward" not in line))
        yield cluster


def test_the_pods_are_admitted_and_none_holds_a_card(cluster):
    eventually(lambda: len(cluster.pods()) == 2)
    assert cluster.wanting_cards() == []
    for vendor in ("amd", "intel"):
        pod = {"apiVersion": "v1", "kind": "Pod", **pods()[vendor], "metadata": {"name": vendor}}
        cluster("kubectl create --dry-run=server --filename -", input=yaml.safe_dump(pod))
    assert "violates PodSecurity" in cluster.run("kubectl run root --image none").stderr


def test_workers_hold_the_cards_only_for_a_sweep_and_give_way_to_other_pods(cluster):
    cluster(blocks(FLEET_GUIDE, "Kubernetes")[2])
    eventually(lambda: cluster.holders().keys() == {"one", "two", None})

    (container,) = (worker := pods()["nvidia"]["spec"])["containers"]
    wanted = {key: container[key] for key in ("name", "image", "resources", "securityContext")}
    spec = {"containers": [wanted], "securityContext": worker["securityContext"]}
    cluster.create(
        "Pod", "training", spec=spec | {"nodeSelector": {"kubernetes.io/hostname": "two"}}
    )
    eventually(lambda: "deletionTimestamp" in cluster.holders()["two"]["metadata"])
    cluster.end(cluster.holders()["two"], "Failed")
    eventually(lambda: cluster.holders().get("two", {}).get("spec", {}).get("priority") == 0)

    cluster.end(cluster.holders()["one"], "Succeeded")

    def staying():
        found = [pod["metadata"] for pod in cluster.wanting_cards()]
        return [each["name"] for each in found if "deletionTimestamp" not in each]

    eventually(lambda: staying() == ["training"])


def test_the_detector_gets_a_pod_on_each_node_and_may_set_its_condition(cluster):
    cluster.create("RuntimeClass", "nvidia", "node.k8s.io/v1", handler="nvidia")
    cluster("kubectl config set-context test --namespace=samebits-gate")
    try:
        cluster("kubectl apply --kustomize deploy/node-problem-detector")
        eventually(lambda: sum("nodeName" in p["spec"] for p in cluster.pods("samebits-gate")) == 2)
        account = "--as system:serviceaccount:samebits-gate:samebits-gate"
        cluster(f"kubectl auth can-i patch nodes --subresource status --all-namespaces {account}")
    finally:
        cluster("kubectl config set-context test --namespace=samebits")
