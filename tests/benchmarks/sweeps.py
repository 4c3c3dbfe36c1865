"""Commands beside the same work done otherwise: python -m tests.benchmarks.sweeps [NAME...]"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from samebits import Client
from tests.benchmarks.released import RELEASE, ROOT, checkout, importing_from
from tests.benchmarks.timing import beside, command, medians
from tests.server.daemon import SAMEBITS, started

BY_HAND = (sys.executable, "-m", "tests.benchmarks.by_hand")
OPINFO = "opinfo --dtype float32 --check forward --config default --processes 1 --repeats 3"
SMALL = Path(__file__).with_name("workloads") / "small.py"
FOUND_OR_NOT = (0, 1)


def then_and_now(folder, *options):
    """The same sweep under the release and today's source, each with a store of its own."""
    return {
        name: command(*SAMEBITS, "run", *options, home=folder / name, variables=importing_from(at))
        for name, at in ((RELEASE, checkout()), ("now", ROOT))
    }


def small(folder):
    beside(
        {"import torch": command(sys.executable, "-c", "import torch")}
        | then_and_now(folder, SMALL)
    )
    for name, source in ((RELEASE, checkout()), ("now", ROOT)):
        variables = os.environ | importing_from(source) | {"SAMEBITS_HOME": str(folder / name)}
        printed = subprocess.check_output([sys.executable, "-P", SMALL], env=variables)
        first, *later = map(float, printed.split())
        print(f"samebits.check, {name}: {first:.1f} s, and then {statistics.median(later):.2f} s")


def quick(folder):
    sweeps = then_and_now(folder)
    print("quick, the first time")
    beside(sweeps, rounds=1)
    print("quick, inputs frozen")
    beside(sweeps)


def opinfo(folder):
    sweep = command(*SAMEBITS, "run", *OPINFO.split(), home=folder / "home")
    loops = {f"the {how} loop": command(*BY_HAND, "opinfo", how) for how in ("plain", "seeded")}

    def forget():
        shutil.rmtree(folder / "home", ignore_errors=True)

    beside(loops | {"the first time": sweep, "inputs frozen": sweep}, before=forget)


def stress(folder):
    checks = ("--check=forward", "--check=backward")
    sweep = command(*SAMEBITS, "run", "stress", *checks, home=folder, statuses=FOUND_OR_NOT)
    sweep()
    command(*BY_HAND, "save_stress", folder / "inputs.pt")()

    def bare():
        for config in ("default", "default", "deterministic", "deterministic"):
            command(*BY_HAND, "stress", folder / "inputs.pt", config)()

    beside({"the bare calls": bare, "stress, inputs frozen": sweep})


def daemon(folder):
    with started(folder / "daemon") as served:
        with Client(served.address) as client:
            client.list_devices()
        same = {"OMP_WAIT_POLICY": "PASSIVE"}  # as the daemon was given
        sweeps = {
            "quick, local": command(*SAMEBITS, "run", home=folder / "local", variables=same),
            "through gRPC and Ray": command(*SAMEBITS, "run", "--server", served.address),
        }
        medians(sweeps, rounds=1)  # freezes the inputs
        beside(sweeps)


def start(_folder):
    commands = {
        "samebits --help": command(Path(sys.executable).with_name("samebits"), "--help"),
        "import samebits": command(sys.executable, "-c", "import samebits"),
    }
    for name, seconds in medians(commands, rounds=11).items():
        print(f"{name}: {seconds:.2f} s")


def main(names=()):
    benchmarks = {each.__name__: each for each in (start, small, quick, opinfo, stress, daemon)}
    for name in names or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
