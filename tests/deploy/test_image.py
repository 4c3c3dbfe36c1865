"""The `cpu` image, built from the Dockerfile and run by podman, alone and under Compose."""

import json
import os
import re
import shutil

import pytest

from tests.deploy.containers import BASE, build, closed_network, engine, podman, shipped_image
from tests.deploy.hosts import SMALL_GATE
from tests.deploy.machines import Machine, prepare_pod
from tests.deploy.namespaces import TOOLS
from tests.deploy.shipped import DEPLOY, ROOT, compose, make_secrets, pods, tool
from tests.docs.manual import inline_code
from tests.runner.devices.command import PLUGIN
from tests.server.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SWEEP = ["samebits", "run", "--match=matvec", "--check=forward", "--processes=1", "--json"]


def confined(*options, network=("--network=none",)):
    """The command that runs another in the image, with no more rights than a pod has."""
    rights = ["--read-only", "--read-only-tmpfs=false", "--cap-drop=all"]
    rights += ["--security-opt=no-new-privileges", *network]
    rights += ["--tmpfs=/tmp:exec,mode=1777", "--volume=/home/samebits"]
    return [*podman(), "run", "--rm", *rights, *options, shipped_image()]


def test_the_image_sweeps_and_compiles_without_root_or_a_writable_root():
    with engine() as inside:
        run = confined("--volume=/var/lib/samebits")
        assert inside(*run, "id", "-u") == "10001\n"
        assert "Read-only file system" in inside.run(*run, "touch", "/var/tmp/file").stderr
        assert "--daemon" in inside(*run, "samebits-sweep-worker", "--help")
        report = json.loads(inside(*run, *SWEEP, "--config=default", "--config=compiled"))
    coverage = report["sweep"]["coverage"]
    assert coverage["ok"] == coverage["planned"] >= 2


def test_the_detectors_plug_in_follows_its_contract(tmp_path):
    config = json.loads((DEPLOY / "node-problem-detector/samebits.json").read_text())
    ((rule,), files) = config["rules"], tmp_path / "files"
    files.mkdir()
    shutil.chown(files, 10001)
    simulated = [f"--volume={PLUGIN}:/plugin:ro", "--env=PYTHONPATH=/plugin", "--env=NODE_NAME=one"]
    with engine() as inside:

        def check(*options):
            run = confined(f"--volume={files}:/etc/samebits:ro", *simulated, *options)
            done = inside.run(*run, rule["path"], *rule["args"])
            assert len(done.stdout.strip()) <= config["pluginConfig"]["max_output_length"]
            return done.returncode, done.stdout.split()[:2]

        assert check()[0] == 2
        record = ["samebits", "gate", "record", *SMALL_GATE, "-o/etc/samebits/golden"]
        inside(*confined(f"--volume={files}:/etc/samebits", *simulated), *record)
        assert check() == (0, ["healthy:", "1"])
        assert check("--env=SIM_CARDS=sound,flipping") == (1, ["faulty:", "sim:one/1"])


def test_the_pods_sweep_together_and_then_the_worker_exits(tmp_path):
    """Each pod of the manifests is a container with its own address, but all have this image."""
    secrets = make_secrets(tmp_path / "secrets")
    names = {"head": "samebits-head-svc", "daemon": "samebits", "nvidia": "worker"}
    with engine() as inside:
        joining = closed_network(
            inside, {n: f"10.77.0.{i}" for i, n in enumerate(names.values(), 11)}
        )

        def logs(name):
            done = inside.run(*podman(), "logs", name)
            return done.stdout + done.stderr

        for (pod, name), node in zip(names.items(), ("one", "one", "two"), strict=True):
            spec, machine = pods()[pod]["spec"], Machine(tmp_path / pod)
            (container,), variables = spec["containers"], prepare_pod(machine, spec, node, secrets)
            options = [f"--env={key}={value}" for key, value in variables.items()]
            options += ["--detach", f"--name={name}", "--env=PYTHONUNBUFFERED=1", "--shm-size=2g"]
            for mount in container["volumeMounts"]:
                if (path := mount["mountPath"]).startswith(("/etc", "/var")):
                    options += [f"--volume={machine(path)}:{path}:U"]
            run = confined(*options, network=joining[name])
            inside(*(word for word in run if word != "--rm"), *container["args"])
            eventually(lambda name=name: re.search("Ray runtime started|Ray is ready", logs(name)))
        command = [*podman(), "exec", "samebits", *SWEEP, "--server=localhost:7447"]
        report = json.loads(inside(*command))
        assert [each["id"] for each in report["devices"]] == ["cpu:one.ray-head", "cpu:two"]
        assert inside(*podman(), "wait", "worker", timeout=300) == "0\n"
        assert "The sweep has ended." in logs("worker")


def prometheus_image():
    """Debian's Prometheus, under the name and with the user and folder of Prometheus' own image."""
    (TOOLS / "prometheus").write_text(f"""
        FROM {BASE}
        RUN apt-get update && apt-get install --yes --no-install-recommends prometheus \\
            && install -d -o nobody /prometheus
        USER nobody
        ENTRYPOINT ["prometheus"]
    """)
    build(compose()["services"]["prometheus"]["image"], TOOLS / "prometheus")


def test_compose_serves_is_scraped_reloads_and_restarts(tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    make_secrets(folder / "secrets")
    settings, socket = folder / "compose/settings/samebits.toml", "unix:///run/podman.sock"
    environment = {"PATH": os.defpath, "DOCKER_HOST": socket, "COMPOSE_INTERACTIVE_NO_CLI": "1"}
    with engine() as inside:

        def docker_compose(arguments):
            script = f"cd {folder}/compose && {tool('docker-compose')} {arguments}"
            return inside("sh", "-c", script, env=environment)

        def fetch(url):
            return inside.run("curl", "--silent", "--globoff", url).stdout

        shipped_image(), prometheus_image()
        inside.start(*podman(), "system", "service", "--time=0", socket, log=tmp_path / "log")
        eventually(lambda: not inside.run("test", "-S", "/run/podman.sock").returncode)
        try:
            docker_compose("up --detach --no-build samebits prometheus")
            eventually(lambda: "Ray is ready" in docker_compose("logs samebits"))
            docker_compose("exec -T samebits touch /home/samebits/cache")
            sweep = ["exec", "samebits_samebits_1", *SWEEP, "--server=localhost:7447"]
            (device,) = json.loads(inside(*podman(), *sweep))["devices"]
            assert device["id"] == "cpu:samebits"
            inside(*podman(), "healthcheck", "run", "samebits_samebits_1")
            query = "http://127.0.0.1:9090/api/v1/query?query=samebits_device_peers"
            eventually(lambda: "cpu:samebits" in fetch(query))

            page = inline_code(ROOT / "docs/reference/deploy.md")
            (reload,) = (
                code for code in page if code.startswith("docker compose") and "HUP" in code
            )
            settings.write_text(settings.read_text().replace('"nightly"', '"renamed"'))
            docker_compose(reload.removeprefix("docker compose ").replace("exec", "exec -T"))
            eventually(lambda: 'schedule="renamed"' in fetch("http://127.0.0.1:9447/metrics"))

            # After a reload, the engine must still restart a daemon that ends.
            inside.run(*podman(), "exec", "samebits_samebits_1", "sh", "-c", "kill -TERM 1")
            eventually(lambda: docker_compose("logs samebits").count("Ray is ready") == 2)
            assert "cpu:samebits" in fetch("http://127.0.0.1:9447/metrics")  # from the volume
        finally:
            docker_compose("down --volumes")
