import os
import resource
import subprocess

import pytest
import yaml

from samebits_daemon.dispatch.device_masks import cards_allowed
from samebits_daemon.dispatch.ray.settings import quiet_environment
from tests.deploy.shipped import DEPLOY, assignments, make_secrets, output
from tests.dispatch.test_cards import CUDA, HIP, ROCR


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_secrets_are_private_distinct_and_never_replaced(tmp_path):
    folder = make_secrets(tmp_path / "a b")
    first, other = contents(folder), contents(make_secrets(tmp_path / "other"))
    assert folder.stat().st_mode & 0o077 == 0
    assert len({*first.values(), *other.values()}) == 2 * len(first) == 14
    assert len(set(assignments(first["postgres.env"].splitlines()).values())) == 1

    (folder / "read-token").unlink()
    assert "Kept" in output(DEPLOY / "make-secrets", folder, "late.example")
    assert [name for name, text in contents(folder).items() if text != first[name]] == [
        "read-token"
    ]


def test_the_certificate_has_the_names_and_signs_no_other(tmp_path):
    folder = make_secrets(tmp_path / "secrets", "gpu-1.example", "10.0.0.1", "fd00::1")
    text = output("openssl", "x509", "-in", folder / "tls.crt", "-noout", "-text")
    assert "DNS:localhost, IP Address:127.0.0.1" in text
    assert "DNS:gpu-1.example, IP Address:10.0.0.1, IP Address:FD00:0:0:0:0:0:0:1" in text
    assert "CA:FALSE" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage: "),
        (["--help"], "usage: "),
        (["new", "head:7447"], "without its port"),
        (["new", "a,DNS:b"], "is not a host name"),
        (["open"], "anyone may enter open"),
    ],
)
def test_secrets_are_refused(tmp_path, arguments, message):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    command = [DEPLOY / "make-secrets", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["open"]


def start_node(folder, token, **variables):
    """With few open files allowed, and a `ray` that only prints its arguments and environment."""
    (folder / "ray").write_text('#!/bin/sh\necho "$@"\nFILES=$(ulimit -n) env\n')
    (folder / "ray").chmod(0o755)
    (folder / "token").write_text(token)
    environment = {
        "PATH": f"{folder}:{os.defpath}",
        "HOME": str(folder),
        "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
        "RAY_AUTH_MODE": "disabled",
        "RAY_USAGE_STATS_ENABLED": "1",
    } | variables
    command = ["prlimit", "--nofile=256:", DEPLOY / "samebits-ray-node", "--head"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_node_is_as_quiet_as_the_embedded_ray(tmp_path):
    (node := tmp_path / "node").mkdir()
    arguments, *variables = start_node(node, "0" * 64).stdout.splitlines()
    embedded = quiet_environment({}, tmp_path)
    missing = {name for name, value in embedded.items() if f"{name}={value}" not in variables}
    private = {"HOME", "PYTHONUSERBASE", "RAY_TMPDIR", "RAY_AUTH_TOKEN"}
    assert missing == private | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    assert (node / "ray_bootstrap_config.yaml").read_text() == "{}\n"
    assert arguments.startswith('start --block --resources={"TPU": 0}')
    assert arguments.endswith("--head")


def test_a_node_may_open_many_files(tmp_path):
    most = min(65536, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert f"FILES={most}" in start_node(tmp_path, "0").stdout.splitlines()


@pytest.mark.parametrize(
    ("masks", "hip"),
    [
        ({}, None),
        ({ROCR: "4,GPU-5c,7"}, "0,1,2"),
        ({ROCR: "4,5", CUDA: "1"}, "1"),
        ({ROCR: "4,5", HIP: "1"}, "1"),
    ],
)
def test_ray_gets_a_mask_for_amd_that_it_accepts(tmp_path, masks, hip):
    _, *lines = start_node(tmp_path, "0", **masks).stdout.splitlines()
    given = dict(line.split("=", 1) for line in lines)
    assert given.get(HIP) == hip
    assert cards_allowed("amd", 8, given) == cards_allowed("amd", 8, masks)


def test_no_node_starts_without_a_token(tmp_path):
    done = start_node(tmp_path, "\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "RAY_AUTH_TOKEN_PATH" in done.stderr


def test_the_operator_gets_every_rule(tmp_path):
    printed = yaml.safe_load_all(output(DEPLOY / "kubernetes/prometheus-rules", cwd=tmp_path))
    names = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["rule_files"]
    files = [yaml.safe_load((DEPLOY / "prometheus" / name).read_text()) for name in names]
    assert [resource["spec"] for resource in printed] == files
