import os
import re
import shutil
import tomllib

import pytest

from tests.deploy.shipped import (
    DEPLOY,
    ROOT,
    assignments,
    compose,
    instructions,
    make_secrets,
    output,
    tool,
)


def services():
    return [*compose()["services"].values(), compose("postgres.yaml")["services"]["postgres"]]


@pytest.mark.parametrize("addition", ["postgres", "nvidia", "amd", "intel"])
def test_compose_accepts_the_files(tmp_path, addition):
    folder = shutil.copytree(DEPLOY / "compose", tmp_path / "compose")
    make_secrets(tmp_path / "secrets")
    files = ["-f", "compose.yaml", "-f", f"{addition}.yaml"]
    environment = os.environ | {"RENDER_GROUP": "993"}
    merged = output(tool("docker-compose"), *files, "config", cwd=folder, env=environment)
    (build,) = re.findall(r"BUILD: (\w+)", merged)
    assert f"image: samebits-{build}:" in merged
    assert any(stage.endswith(f" AS for-{build}") for stage in instructions("FROM"))


def test_services_are_confined_and_on_loopback():
    for service in services():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        passwords = [name for name in service.get("environment", {}) if "PASSWORD" in name]
        assert all(name.endswith("_FILE") for name in passwords)
    assert compose()["services"]["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"]


def test_what_is_mounted_exists(tmp_path):
    make_secrets(tmp_path / "secrets")
    (tmp_path / "compose").mkdir()
    for secret in compose()["secrets"].values():
        assert (tmp_path / "compose" / secret["file"]).is_file()
    for service in services():
        for source, _, *options in (each.split(":") for each in service["volumes"]):
            if source.startswith("."):
                assert ((DEPLOY / "compose" / source).exists(), options) == (True, ["ro"])


def test_prometheus_finds_the_rules_as_they_are_mounted(tmp_path):
    service = compose()["services"]["prometheus"]
    for source, target, *_ in (each.split(":") for each in service["volumes"]):
        if source.startswith("."):
            (link := tmp_path / target.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(DEPLOY / "compose" / source)
    file = service["command"][0].replace("--config.file=", str(tmp_path))
    assert "2 rule files found" in output(tool("promtool"), "check", "config", file)


def test_the_image_is_built_from_what_its_context_holds_and_no_more():
    copies = [line.split()[:-1] for line in instructions("COPY") if "--from" not in line]
    copied = {source for sources in copies for source in sources}
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines
    assert {line[1:] for line in lines if line.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert all(path.startswith(tuple(copied)) for path in [*packages, project["project"]["readme"]])


def test_the_cuda_image_finds_the_driver_where_gke_mounts_it():
    (cuda,) = (line for line in instructions("ENV") if "NVIDIA_DRIVER" in line)
    assert assignments([cuda])["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64"


def test_images_are_tagged_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    text = "".join(file.read_text() for file in DEPLOY.glob("*/*.yaml"))
    assert set(re.findall(r"(?:image: samebits-\w+:|newTag: )([\w.]+)", text)) == {version}
