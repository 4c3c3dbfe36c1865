"""The files of deploy/, read as Docker, Kubernetes and systemd would read them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def tool(name):
    return shutil.which(name) or lacking(name)


def lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_secrets(folder, *names):
    tool("openssl")
    output(DEPLOY / "make-secrets", folder, *names)
    return folder


def instructions(keyword):
    """The Dockerfile's arguments to each instruction of one kind."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(f"^{keyword} (.*)", text, re.MULTILINE)


def image_command():
    return json.loads(instructions("CMD")[-1])


def image_environment():
    return assignments(instructions("ENV")[-1:])


def assignments(lines):
    return dict(word.split("=", 1) for line in lines for word in shlex.split(line, comments=True))


def compose(name="compose.yaml"):
    return yaml.safe_load((DEPLOY / "compose" / name).read_text())


@cache
def manifests(folder="kubernetes"):
    return list(yaml.safe_load_all(output(tool("kubectl"), "kustomize", DEPLOY / folder)))


def manifest(kind, name="samebits", folder="kubernetes"):
    """The one whose name is this, or this and a hash."""
    pattern = rf"{name}(-[a-z0-9]{{10}})?"
    (found,) = (
        each
        for each in manifests(folder)
        if each["kind"] == kind and re.fullmatch(pattern, each["metadata"]["name"])
    )
    return found


def pods():
    """Each pod's template by name."""
    found = {
        "daemon": manifest("Deployment")["spec"]["template"],
        "head": manifest("Deployment", "samebits-head")["spec"]["template"],
    }
    for vendor in ("nvidia", "amd", "intel"):
        job = manifest("CronJob", f"samebits-{vendor}")["spec"]["jobTemplate"]
        found[vendor] = job["spec"]["template"]
    return found


def unit(name):
    """Every value of each key, with those of the drop-ins whose prefix the unit has."""
    folder = DEPLOY / "systemd"
    drop_ins = [
        file
        for file in sorted(folder.glob("*.service.d/*.conf"))
        if name.startswith(file.parent.name.removesuffix(".service.d"))
    ]
    keys = defaultdict(list)
    for file in [folder / f"{name}.service", *drop_ins]:
        for key, value in re.findall(r"^(\w+)=(.*)", file.read_text(), re.MULTILINE):
            keys[key].append(value)
    return keys
