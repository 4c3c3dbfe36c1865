"""The distribution as users get it, installed outside the checkout.

Nothing is downloaded. Each environment gets links to exactly the libraries that the wheel declares,
taken from the development environment, so an import that is not declared fails here.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]

RACE = """
import samebits, torch

def inputs():
    return torch.zeros(100), torch.randint(100, (1_000_000,)), torch.randn(1_000_000)

@samebits.workload(inputs=inputs)
def accumulate(total, index, values):
    return total.index_put((index,), values, accumulate=True)
"""


def call(*command, cwd, status=0, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def link(wanted, folder, own=None):
    """Link a requirement and all that it needs into a folder. samebits itself is only read."""
    waiting, seen = [Requirement(wanted)], set()
    while waiting:
        requirement = waiting.pop()
        if (key := (requirement.name, *sorted(requirement.extras))) in seen:
            continue
        seen.add(key)
        if requirement.name == "samebits":
            distribution = own
        else:
            distribution = metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (folder / top).exists():
                    (folder / top).symlink_to(distribution.locate_file(top))
        for needed in map(Requirement, distribution.requires or ()):
            extras = requirement.extras or {""}
            if not needed.marker or any(needed.marker.evaluate({"extra": one}) for one in extras):
                waiting.append(needed)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for name in ("daemon", "clients"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (("init",), ("add", "."), ("commit", "-m", "Test")):
        call(*git, *step, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, which checks that as well.
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", out, cwd=repository)
    return next(out.glob("*.whl"))


@pytest.fixture(params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def install(request, wheel, repository, tmp_path):
    """Installs samebits with some extras, and returns a way to run that environment's programs."""
    home, builder = tmp_path / "environment", tmp_path / "builder"
    # With a host, since the pip that comes with Python 3.11 takes git+file:/// for a path.
    url = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{repository}"

    def run(program, *arguments, status=0):
        state = str(tmp_path / "state")
        command = (home / "bin" / program, *arguments)
        return call(*command, cwd=tmp_path, status=status, SAMEBITS_HOME=state)

    def install(extras=""):
        venv.create(home, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        (own,) = metadata.distributions(name="samebits", path=[str(wheel)])
        link(f"samebits{extras}", site, own)
        builder.mkdir()
        for tool in ("pip", "hatchling"):
            link(tool, builder)
        pip = (home / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation")
        call(*pip, f"samebits{extras} @ {url}", cwd=tmp_path, PYTHONPATH=str(builder))
        return run

    return install


def test_the_wheel_holds_stubs_type_markers_and_migrations(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert names >= {
        "samebits/py.typed",
        "samebits/v1/service_pb2.py",
        "samebits/v1/service_pb2.pyi",
        "samebits/v1/service_pb2_grpc.py",
        "samebits_daemon/py.typed",
        "samebits_daemon/report/page/assets/main.js",
        "samebits_daemon/store/migrations/env.py",
        "samebits_daemon/store/migrations/versions/0001_first_tables.py",
    }
    tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"pytest_samebits", "samebits", "samebits_daemon"}


def test_the_client_alone_works_and_the_script_names_the_extra(install):
    run = install()
    script = (
        "import importlib.util, samebits\n"
        "samebits.Client().close(), samebits.AsyncClient, samebits.workload(inputs=tuple)(print)\n"
        "print(samebits.__file__, *filter(importlib.util.find_spec, ['torch', 'ray', 'click']))"
    )
    (location,) = run("python", "-c", script).stdout.split()
    assert "/environment/" in location
    refusal = run("samebits", "run", status=2).stderr
    assert "pip install '.[cli]'" in refusal
    assert "Traceback" not in refusal


@pytest.mark.parametrize("install", ["wheel"], indirect=True)
def test_the_cli_extra_reads_with_neither_numpy_nor_torch(install):
    run = install("[cli]")
    assert json.loads(run("samebits", "sweeps", "--json").stdout) == {"format": 1, "sweeps": []}
    assert "no sweeps yet" in run("samebits", "show", status=2).stderr
    assert "--listen" in run("samebits", "serve", "--help").stdout
    for command, extra in [("run", "runner"), ("devices", "runner"), ("serve", "daemon")]:
        assert f"pip install '.[{extra}]'" in run("samebits", command, status=2).stderr


@pytest.mark.slow
def test_the_runner_extra_finds_a_race_without_ray(install, tmp_path):
    run = install("[runner]")
    assert "No module named 'ray'" in run("python", "-c", "import ray", status=1).stderr
    (tmp_path / "race.py").write_text(RACE)
    options = ("--config", "default", "--processes", "1", "--repeats", "20", "--json")
    findings = json.loads(run("samebits", "run", "race.py", *options).stdout)["findings"]
    assert ("nondeterministic", "accumulate") in {(f["kind"], f["workload"]) for f in findings}
    assert (
        "pip install '.[daemon]'" in run("samebits", "run", "--ray", "127.0.0.1:1", status=2).stderr
    )
