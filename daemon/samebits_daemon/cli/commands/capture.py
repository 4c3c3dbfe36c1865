"""`samebits capture`."""

import re

import click

from samebits._files import require_free
from samebits.errors import InvalidRequestError
from samebits_daemon.cli import INCOMPLETE, options
from samebits_daemon.cli.job_signals import signals_passed_on
from samebits_daemon.cli.streams import complain, emit

_STANDARD_ERROR = 2
_STEP = click.IntRange(0, 10**12)
_SMALLEST = 2**14


def _size(_context: click.Context, option: click.Parameter, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmgt])(i?b)?|b)?", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is no size: write 500MB or 4GiB.", param=option)
    base = 1000 if found[3] == "b" else 1024
    size = int(float(found[1]) * base ** " kmgt".index(found[2] or " "))
    if size < _SMALLEST:
        raise click.BadParameter(f"{text!r} is under 16KiB: write 500MB or 4GiB.", param=option)
    return size


@click.command(
    # Everything from the command's first word on belongs to the command.
    context_settings={"allow_interspersed_args": False},
    short_help="Save the ops of one training step, as a suite for `samebits run`.",
)
@click.option("-o", "--output", metavar="DIR", required=True, help="A new or empty folder.")
@click.option(
    "--step",
    type=_STEP,
    metavar="N",
    help="The step to capture. Steps count from 0, and each ends with the optimiser's step. "
    "Default: the first, which is the whole of a script with no optimiser.",
)
@click.option(
    "--first-step",
    type=_STEP,
    metavar="N",
    default=0,
    help="The number of the job's first step, if it resumes from a checkpoint.",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    default="4GiB",
    callback=_size,
    help="The folder's largest size. The largest ops are left out first. Default: 4GiB.",
)
@click.option(
    "--rank",
    type=click.IntRange(0),
    metavar="N",
    help="The rank of a distributed job to capture. Default: the first on this machine.",
)
@click.option("--keep-running", is_flag=True, help="Do not end the job after the step.")
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def capture(
    *,
    command: tuple[str, ...],
    output: str,
    step: int | None,
    first_step: int,
    max_size: int,
    rank: int | None,
    keep_running: bool,
    as_json: bool,
) -> int:
    """Run COMMAND up to a step, and save each distinct op of that step with its real inputs.

    \b
      samebits capture -o step --step 100 -- python train.py
      samebits run step --ray auto

    The script needs no change. The folder holds real weights and data, so only you can read it.

    A job that fails passes its exit status on. Otherwise it is 3 if nothing was captured.
    """
    from samebits_daemon.recordings import capture as capturing
    from samebits_daemon.recordings.launch import Job
    from samebits_daemon.report.captures import capture_document, capture_text

    step = first_step if step is None else step
    if step < first_step:
        raise InvalidRequestError(f"--step {step} is before --first-step {first_step}")
    job = Job(
        command=command,
        first_step=first_step,
        start=step,
        stop=step + 1,
        end_job=not keep_running,
        stdout=_STANDARD_ERROR if as_json else None,
    )
    done = capturing.capture(job, require_free(output), max_size, rank, signals_passed_on)
    if as_json:
        emit(capture_document(done, output, step))
    elif done.index:
        emit(capture_text(done, output, step))
    if done.problem:
        complain(done.problem)
    return done.status or INCOMPLETE * bool(done.problem)
