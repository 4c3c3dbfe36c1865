"""`make hardware-kit`: one archive that tests a machine's cards, with no network and no install."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipapp
from pathlib import Path

ROOT = Path(__file__).parents[3]
PYTHONS = ("3.11", "3.12")
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")
FOR_THE_TESTS = ("pytest", "pytest-timeout", "pytest-xdist", "hypothesis")
SOURCES = ("daemon", "clients", "tests")


def requirements():
    """Those of a local sweep, but for torch. It uses no gRPC."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    needed = (*extras["cli"], *extras["runner"], *FOR_THE_TESTS)
    return [each for each in needed if not each.startswith(("samebits", "torch"))]


def download(wheels):
    """A folder for each Python, and one for the wheels that serve all of them."""
    (wheels / "any").mkdir(parents=True)
    for python in PYTHONS:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        command += [f"--python-version={python}", *(f"--platform={each}" for each in PLATFORMS)]
        command += ["--constraint", ROOT / "constraints.txt", "--dest", wheels / python]
        subprocess.run([*command, *requirements()], check=True)
        for wheel in (wheels / python).glob("*"):
            if wheel.name.endswith("-any.whl") or "-abi3-" in wheel.name:
                wheel.replace(wheels / "any" / wheel.name)


def build(target):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        download(folder / "wheels")
        for name in SOURCES:
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", folder)  # for pytest's settings
        shutil.copy(Path(__file__).with_name("start.py"), folder / "__main__.py")
        target.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, target, compressed=True)
    print(f"{target}: {target.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
