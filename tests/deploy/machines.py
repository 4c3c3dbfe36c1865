"""Each deployment's processes, with a folder standing in for each container or machine."""

import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.deploy import shipped
from tests.deploy.shipped import DEPLOY


@dataclass
class Process:
    command: list[str]
    environment: dict[str, str]
    before: list[list[str]] = field(default_factory=list)
    once_up: list[list[str]] = field(default_factory=list)  # each must succeed
    reload: list[list[str]] = field(default_factory=list)
    probed_ports: list[int] = field(default_factory=list)


class Machine:
    def __init__(self, root):
        self.root = root
        (root / "tmp").mkdir(parents=True)

    def __call__(self, text):
        """The text, with samebits' absolute paths moved into this machine's folder."""
        return re.sub(r"/(etc|opt|home|var/lib|var/cache)/samebits", rf"{self.root}\g<0>", text)

    def folder(self, path):
        (made := Path(f"{self.root}{path}")).mkdir(parents=True, exist_ok=True)
        return made

    def install(self, environment):
        """Puts the programs in place, and returns the whole environment of a process."""
        programs = self.folder("/opt/samebits/bin")
        for script in DEPLOY.glob("samebits-*"):
            shutil.copy(script, programs)
        shutil.copy(Path(sys.executable).with_name("samebits"), programs)
        scripts = {"python": "", "ray": shlex.quote(str(Path(__file__).with_name("ray_start.py")))}
        for name, script in scripts.items():
            (programs / name).write_text(
                f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P {script} "$@"\n'
            )
            (programs / name).chmod(0o755)
        environment = {"PATH": "/opt/samebits/bin:/usr/bin:/bin"} | environment
        return {name: self(value) for name, value in environment.items()} | {
            "TMPDIR": str(self.root / "tmp"),
            "OMP_WAIT_POLICY": "PASSIVE",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
        }


def compose(folder, secrets):
    machine, service = Machine(folder / "d"), shipped.compose()["services"]["samebits"]
    for source, target, *_ in (each.split(":") for each in service["volumes"]):
        if source.startswith("."):
            shutil.copytree(DEPLOY / "compose" / source, machine(target))
        else:
            machine.folder(target)
    for secret in service["secrets"]:
        file = Path(shipped.compose()["secrets"][secret["source"]]["file"])
        machine.folder(Path(secret["target"]).parent)
        shutil.copy(secrets / file.relative_to("../secrets"), machine(secret["target"]))
    for each in service["tmpfs"]:
        machine.folder(each.partition(":")[0])
    environment = shipped.image_environment() | service["environment"] | {"NODE_NAME": "one"}
    command = list(map(machine, shipped.image_command()))
    check = service["healthcheck"]["test"][1:]
    return {"daemon": Process(command, machine.install(environment), once_up=[check])}


def kubernetes(folder, secrets):
    pods = shipped.pods()
    return {
        "head": _pod(Machine(folder / "h"), pods["head"]["spec"], "one", secrets),
        "worker": _pod(Machine(folder / "w"), pods["nvidia"]["spec"], "two", secrets),
        "daemon": _pod(Machine(folder / "d"), pods["daemon"]["spec"], "one", secrets),
    }


def prepare_pod(machine, pod, node_name, secrets):
    """Fills the pod's volumes in the machine's folder, and returns its environment."""
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        target, volume = machine.folder(mount["mountPath"]), volumes[mount["name"]]
        for item in volume.get("secret", {}).get("items", []):
            shutil.copy(secrets / item["key"], target / item["path"])
        if "configMap" in volume:
            for name, text in shipped.manifest("ConfigMap", "samebits-settings")["data"].items():
                (target / name).write_text(text)
    environment = shipped.image_environment()
    for variable in container["env"]:
        if "valueFrom" in variable:
            value = {"spec.nodeName": node_name}[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda name: environment[name[1]], variable["value"])
        environment[variable["name"]] = value
    return environment


def _pod(machine, pod, node_name, secrets):
    (container,), environment = pod["containers"], prepare_pod(machine, pod, node_name, secrets)
    probes = [container.get(name, {}) for name in ("readinessProbe", "livenessProbe")]
    ports = [probe["tcpSocket"]["port"] for probe in probes if "tcpSocket" in probe]
    command = list(map(machine, container["args"]))
    return Process(command, machine.install(environment), probed_ports=ports)


def systemd(folder, secrets):
    head, worker = Machine(folder / "h"), Machine(folder / "w")
    shutil.copytree(secrets, head("/etc/samebits/secrets"))
    shutil.copy(DEPLOY / "systemd/samebits.toml", head.folder("/etc/samebits/settings"))
    shutil.copy(secrets / "ray-token", worker.folder("/etc/samebits/secrets"))
    return {
        "head": _service(head, "samebits-ray-head", "one"),
        "worker": _service(worker, "samebits-ray-worker", "two"),
        "daemon": _service(head, "samebits-daemon", "one"),
    }


def _service(machine, name, node_name):
    keys = shipped.unit(name)
    environment = shipped.assignments(keys["Environment"])
    environment |= shipped.assignments((DEPLOY / "systemd/ray.env").read_text().splitlines())
    environment |= {"HEAD_IP": "127.0.0.1", "NODE_NAME": node_name}
    for key, parent in {"StateDirectory": "/var/lib", "CacheDirectory": "/var/cache"}.items():
        for each in keys[key]:
            machine.folder(f"{parent}/{each}")

    def commands(key):
        def value(match):
            return environment[match[1] or match[2]]

        # Those marked "-" may fail, and are not needed here.
        lines = [line for line in keys[key] if not line.startswith("-")]
        expanded = (re.sub(r"\$\{(\w+)\}|\$(\w+)$", value, line) for line in lines)
        return [list(map(machine, shlex.split(line))) for line in expanded]

    return Process(
        *commands("ExecStart"),
        machine.install(environment),
        before=commands("ExecStartPre"),
        once_up=commands("ExecStartPost"),
        reload=commands("ExecReload"),
    )


DEPLOYMENTS = {"compose": compose, "kubernetes": kubernetes, "systemd": systemd}
