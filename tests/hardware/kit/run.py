"""Runs the hardware tests, the built-in suites, `trace` and the gate on this machine's cards.

It keeps going after a failure, ends within its time limit, and writes one report. It uses no
network.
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
    "card": f"card {_ONCE}",
    "quick": "quick",
    "stress": "stress --config default --config deterministic",
    "forms": f"quick --check transforms --check variants --check gradgradcheck {_ONCE}",
    "opinfo-forward": f"opinfo --dtype float32 --check forward {_ONCE} --config tf32",
    "opinfo-backward": f"opinfo --dtype float32 --check backward {_ONCE}",
    "opinfo-bfloat16": f"opinfo --dtype bfloat16 --check forward {_ONCE}",
}
# These take most of a card's memory, so each runs alone, for at most this share of the time.
ALONE = {"card": 1 / 5, "gate": 1 / 3}
STEPS = tuple(dict.fromkeys([*ALONE, "tests", "quick", "trace", *SWEEPS]))
MUST_PASS = (*ALONE, "tests", "quick", "trace", "stress")  # the others reach torch's own faults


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
    if step not in ALONE:  # the kit's other steps use the cards meanwhile
        arguments.append("--share-gpus")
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


def run_commands(step, folder, deadline, *commands):
    """Runs them until one fails. The result is the first line that the last one printed."""
    texts, outputs = [], []
    for number, arguments in enumerate(commands):
        status = execute([*SAMEBITS, *arguments], own := folder / str(number), deadline)
        texts.append(f"samebits {shlex.join(map(str, arguments))}")
        outputs.append(printed(own))
        if status != 0:
            break
    lines = (own / "stdout").read_text().splitlines() or outputs[-1].splitlines()[-1:]
    lines = [line for line in lines if not line.startswith("weights ")]  # the traced job's own
    result = lines[0] if lines else "no output"
    return Outcome(step, result, status, command=" && ".join(texts), output="\n".join(outputs))


def run_trace(folder, deadline, cards):
    job = [sys.executable, "tests/hardware/train.py"]
    return run_commands("trace", folder, deadline, ["trace", "--", *job])


def run_gate(folder, deadline, cards):
    record = ["gate", "record", "-o", folder / "golden", "--processes=2", "--repeats=1"]
    return run_commands("gate", folder, deadline, record, ["gate", "check", folder / "golden"])


def run_step(step, work, deadline, cards):
    if (began := time.monotonic()) >= deadline:
        return Outcome(step, "not run: out of time")
    if busy := [
        f"{card['id']} is in use by {card['used_by']}" for card in cards if card["used_by"]
    ]:
        return Outcome(step, f"not run: {busy[0]}")
    others = {"tests": run_tests, "trace": run_trace, "gate": run_gate}
    run = others.get(step) or partial(run_sweep, step)
    outcome = run(work / step, deadline, cards)
    outcome.seconds = time.monotonic() - began
    if outcome.command and outcome.status is None:
        outcome.result = f"stopped at the time limit: {outcome.result}"
    print(f"{step}: {outcome.result}", flush=True)
    return outcome


def run_steps(steps, work, deadline, cards):
    together = [step for step in steps if step not in ALONE]
    seconds, outcomes = deadline - time.monotonic(), []
    for step in filter(ALONE.__contains__, steps):
        until = min(deadline, time.monotonic() + ALONE[step] * seconds) if together else deadline
        outcomes.append(run_step(step, work, until, cards))
    run = partial(run_step, work=work, deadline=deadline, cards=cards)
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_FOR_A_STEP)) as pool:
        return [*outcomes, *pool.map(run, together)]


def report(devices, outcomes):
    lines = ["# samebits hardware report", "", "| Step | Exit status | Seconds | Result |"]
    lines += ["|---|---|---|---|"]
    for each in outcomes:
        status = "-" if each.status is None else each.status
        result = each.result.replace("|", "\\|")
        lines += [f"| {each.step} | {status} | {each.seconds:.0f} | {result} |"]
    blocks = {"devices": f"Python {sys.version}\n{devices}"}
    blocks |= {each.step: f"$ {each.command}\n{each.output}" for each in outcomes if each.command}
    for title, text in blocks.items():
        lines += ["", f"## {title}", "", *(f"    {line}".rstrip() for line in text.splitlines())]
    return "\n".join(lines) + "\n"


def exit_status(outcomes, has_cards):
    if any(each.step in MUST_PASS and each.status == 1 for each in outcomes):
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
        outcomes = run_steps(list(dict.fromkeys(options.step or STEPS)), work, deadline, cards)
        options.output.write_text(report(printed(work / "devices"), outcomes))
    print(f"The report is in {options.output}.")
    return exit_status(outcomes, bool(cards))


if __name__ == "__main__":
    sys.exit(main())
