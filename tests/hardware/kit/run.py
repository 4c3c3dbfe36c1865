"""Runs the hardware tests and the built-in suites on this machine's cards, and writes one report.

It keeps going after a failure, and ends within its time limit. It uses no network.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[3]
SAMEBITS = (sys.executable, "-m", "samebits_daemon")
CORES_FOR_A_STEP = 2
ENDING_SECONDS = 20  # for an interrupted sweep to write what it has

_ONCE = "--config default --processes 1 --repeats 2"
# The arguments of `samebits run`, the most important first.
SWEEPS = {
    "quick": "quick",
    "stress": "stress --config default --config deterministic",
    "forms": f"quick --check transforms --check variants --check gradgradcheck {_ONCE}",
    "opinfo-forward": f"opinfo --dtype float32 --check forward {_ONCE} --config tf32",
    "opinfo-backward": f"opinfo --dtype float32 --check backward {_ONCE}",
    "opinfo-bfloat16": f"opinfo --dtype bfloat16 --check forward {_ONCE}",
}
STEPS = ("tests", *SWEEPS)


@dataclass
class Outcome:
    step: str
    result: str
    status: int | None = None  # None if it did not run to its end
    seconds: float = 0.0
    command: str = ""
    output: str = ""


def execute(command, folder, deadline, home=None):
    """Its exit status, or None if it was stopped at the deadline. Its output goes into `folder`."""
    folder.mkdir(parents=True)
    # Steps share the cores, and threads that spin would starve each other.
    variables = {"SAMEBITS_HOME": str(home or folder), "OMP_WAIT_POLICY": "PASSIVE"}
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=stdout, stderr=stderr
        )
    with suppress(subprocess.TimeoutExpired):
        return process.wait(deadline - time.monotonic())
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(ENDING_SECONDS)
    process.kill()
    return None


def printed(folder):
    return "".join((folder / name).read_text(errors="replace") for name in ("stdout", "stderr"))


def run_tests(folder, deadline, cards):
    if not cards:
        return Outcome("tests", "not run: torch sees no card")
    workers = max(1, len(os.sched_getaffinity(0)) // CORES_FOR_A_STEP)
    arguments = ["tests/hardware", f"--numprocesses={workers}", "-rA", "--tb=short"]
    arguments += ["-k", "not test_quick_passes"]  # which is a step of its own
    scratch = [f"--basetemp={folder / 'tmp'}", "-p", "no:cacheprovider"]
    status = execute([sys.executable, "-m", "pytest", *arguments, *scratch], folder, deadline)
    output = printed(folder)
    totals = [line.strip("= ") for line in output.splitlines() if line.startswith("=")]
    result = totals[-1] if totals else "pytest did not start"
    return Outcome(
        "tests", result, status, command=f"pytest {shlex.join(arguments)}", output=output
    )


def run_sweep(step, folder, deadline, cards):
    arguments = ["run", *SWEEPS[step].split()]
    if step != "quick":  # which also compares the cards with the CPU
        arguments += [f"--device={vendor}" for vendor in sorted({card["vendor"] for card in cards})]
    status = execute([*SAMEBITS, *arguments, "--json"], folder, deadline)
    command = f"samebits {shlex.join(arguments)}"
    try:
        swept = json.loads((folder / "stdout").read_text())
    except json.JSONDecodeError:
        return Outcome(step, "no report", status, command=command, output=printed(folder))
    execute([*SAMEBITS, "show"], folder / "show", time.monotonic() + ENDING_SECONDS, home=folder)
    errors = [each for each in swept["findings"] if each["severity"] == "error"]
    first_of_each = {(f["kind"], f["workload"]): f["message"] for f in reversed(errors)}
    lines = [f"{kind}: {message}" for (kind, _), message in sorted(first_of_each.items())]
    coverage = swept["coverage"]
    result = f"{coverage['ok']:,} of {coverage['planned']:,} observations ok, {len(errors)} errors"
    output = "\n".join([printed(folder / "show"), *lines])
    return Outcome(step, result, status, command=command, output=output)


def run_step(step, work, deadline, cards):
    if (began := time.monotonic()) >= deadline:
        return Outcome(step, "not run: out of time")
    run = run_tests if step == "tests" else partial(run_sweep, step)
    outcome = run(work / step, deadline, cards)
    outcome.seconds = time.monotonic() - began
    if outcome.command and outcome.status is None:
        outcome.result = f"stopped at the time limit: {outcome.result}"
    print(f"{step}: {outcome.result}", flush=True)
    return outcome


def report(devices, outcomes):
    lines = ["# samebits hardware report", "", "| Step | Exit status | Seconds | Result |"]
    lines += ["|---|---|---|---|"]
    for each in outcomes:
        status = "-" if each.status is None else each.status
        lines += [f"| {each.step} | {status} | {each.seconds:.0f} | {each.result} |"]
    blocks = {"devices": f"Python {sys.version}\n{devices}"}
    blocks |= {each.step: f"$ {each.command}\n{each.output}" for each in outcomes if each.command}
    for title, text in blocks.items():
        lines += ["", f"## {title}", "", *(f"    {line}".rstrip() for line in text.splitlines())]
    return "\n".join(lines) + "\n"


def exit_status(outcomes, has_cards):
    """Other sweeps than `quick` reach faults of torch's own, so their errors are only reported."""
    if any(each.step in ("tests", "quick") and each.status == 1 for each in outcomes):
        return 1
    return 0 if has_cards and all(each.status in (0, 1) for each in outcomes) else 3


def main():
    parser = argparse.ArgumentParser(prog="samebits-hardware-kit.pyz", description=__doc__)
    parser.add_argument("--step", action="append", choices=STEPS, help="only these; repeatable")
    parser.add_argument("--seconds", type=int, default=480, help="the time limit (%(default)s)")
    parser.add_argument("--keep", type=Path, help="a new folder for each step's store and JSON")
    parser.add_argument("-o", "--output", type=Path, default="samebits-hardware-report.md")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"--keep {options.keep} exists already")
    try:
        options.output.touch()
    except OSError as error:
        parser.error(f"cannot write {options.output}: {error.strerror}")

    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.keep or Path(temporary)).absolute()
        probed = execute([*SAMEBITS, "devices", "--json"], work / "devices", deadline)
        listing = (work / "devices" / "stdout").read_text()
        devices = json.loads(listing)["devices"] if probed is not None and listing else []
        cards = [device for device in devices if device["vendor"] != "cpu"]
        run = partial(run_step, work=work, deadline=deadline, cards=cards)
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_FOR_A_STEP)) as pool:
            outcomes = list(pool.map(run, dict.fromkeys(options.step or STEPS)))
        options.output.write_text(report(printed(work / "devices"), outcomes))
    print(f"The report is in {options.output}.")
    return exit_status(outcomes, bool(cards))


if __name__ == "__main__":
    sys.exit(main())
