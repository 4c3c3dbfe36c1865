"""`samebits trace` and `samebits record`, and the part of `samebits diff` that reads recordings."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from samebits._files import require_free
from samebits.errors import InvalidRequestError
from samebits_daemon.cli import INCOMPLETE, exports, interrupts, options
from samebits_daemon.cli.job_signals import signals_passed_on
from samebits_daemon.cli.streams import complain, emit, remark, result_console
from samebits_daemon.model.comparisons import Comparison
from samebits_daemon.model.names import count

if TYPE_CHECKING:
    from samebits_daemon.recordings.launch import Job

Window = tuple[int, int | None]
_NO_OPS: Window = (0, 0)
_STANDARD_ERROR = 2
# Everything from the command's first word on belongs to the command.
_SETTINGS = {"allow_interspersed_args": False}


def _window(_context: click.Context, option: click.Parameter, text: str) -> Window:
    if text.strip().lower() == "none":
        return _NO_OPS
    found = re.fullmatch(r"([0-9]{0,12})(:([0-9]{0,12}))?", text.replace(" ", ""))
    if not found or not found[0]:
        raise click.BadParameter(
            f"{text!r} is no window: write 100:103, 100: or none.", param=option
        )
    start = int(found[1] or 0)
    stop = int(found[3]) if found[3] else None if found[2] else start + 1
    if stop is not None and stop <= start:
        raise click.BadParameter(
            f"{text!r} holds no step, since its end is not included: write {start}:{start + 1}.",
            param=option,
        )
    return start, stop


def _job_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in (
        click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED),
        options.as_json,
        click.option(
            "--first-step",
            type=click.IntRange(0, 10**12),
            metavar="N",
            default=0,
            help="The number of the job's first step, if it resumes from a checkpoint.",
        ),
        click.option(
            "--steps",
            "window",
            metavar="START:STOP",
            default=":",
            callback=_window,
            help="Record the ops of these steps, such as 100:103, or of `none`. Every other step "
            "gets one digest.",
        ),
    ):
        command = option(command)
    return command


def _job(
    command: tuple[str, ...], window: Window, first_step: int, as_json: bool, **more: Any
) -> "Job":
    from samebits_daemon.recordings.launch import Job

    start, stop = window
    if window != _NO_OPS and stop is not None and stop <= first_step:
        raise InvalidRequestError(f"--steps ends before --first-step {first_step}")
    stdout = _STANDARD_ERROR if as_json else None
    return Job(
        command=command, first_step=first_step, start=start, stop=stop, stdout=stdout, **more
    )


@click.command(
    context_settings=_SETTINGS, short_help="Run a script twice, and find where the runs part."
)
@click.option(
    "--runs",
    type=click.IntRange(2),
    metavar="N",
    default=2,
    help="Run it up to N times, for a rare race. Default: 2.",
)
@click.option("--no-fixes", is_flag=True, help="Do not run it again to find a cure.")
@click.option(
    "--budget",
    metavar="DURATION",
    default="10m",
    callback=options.duration,
    help="The time for the reruns that find a cure. Default: 10m.",
)
@click.option("-o", "--output", metavar="DIR", help="Keep the recordings in this new folder.")
@options.html
@_job_options
def trace(
    *,
    command: tuple[str, ...],
    window: Window,
    first_step: int,
    runs: int,
    no_fixes: bool,
    budget: float,
    output: str | None,
    html: str | None,
    as_json: bool,
) -> int:
    """Run COMMAND twice, and name the first op that differs, its cause and its cure.

    \b
      samebits trace -- python train.py --lr 3e-4

    The script needs no change. It is run several times, and is ended after the window of --steps.

    \b
    Exit status:
      0  the runs are identical
      1  they differ
      3  no torch op was seen, or nothing could be compared
    """
    from samebits_daemon.recordings.reruns import Reruns

    end_job = window != _NO_OPS and window[1] is not None
    job = _job(command, window, first_step, as_json, end_job=end_job)
    keep = None if output is None else require_free(output)
    _check_html(html, as_json)
    with tempfile.TemporaryDirectory(prefix="samebits-") as scratch, interrupts.raise_on_signal():
        reruns = Reruns(job, runs, Path(scratch), complain)
        found = reruns.first(keep)
        wants_cure = found.diagnosis and not no_fixes and budget > 0
        comparison = reruns.search(found, budget) if wants_cure else found.comparison
    return _report(comparison, html, as_json)


@click.command(
    context_settings=_SETTINGS, short_help="Record one run of a script, for `samebits diff`."
)
@click.option("-o", "--output", metavar="DIR", required=True, help="A new or empty folder.")
@_job_options
def record(
    *, command: tuple[str, ...], window: Window, first_step: int, output: str, as_json: bool
) -> int:
    """Run COMMAND, and record a digest of every torch op in it.

    \b
      samebits record -o a -- torchrun --nproc-per-node 8 train.py

    The command's output and exit status pass through. If it succeeds but no torch op was seen, the
    exit status is 3.
    """
    from samebits_daemon.recordings import comparison, folder, launch
    from samebits_daemon.report.json import document

    path = require_free(output)
    manifest = launch.record(_job(command, window, first_step, as_json), path, signals_passed_on)
    recording = folder.read(path, output)
    processes = recording.processes.values()
    ops = sum(each.ops for each in processes)
    steps = max((len(each.states) for each in processes), default=0)
    problem = comparison.why_empty(recording)
    if recording.failures and not problem:
        problem = f"The recorder failed, and recorded nothing after that: {recording.failures[0]}"
    where = count(len(processes), "process", "processes")
    complain(
        problem or f"recorded {count(ops, 'op')} and {count(steps, 'step')} of {where} in {output}"
    )
    if as_json:
        totals = {"ops": ops, "steps": steps, "processes": len(processes)}
        emit(document(recording=output, status=manifest.status, **totals, problem=problem))
    return manifest.status or INCOMPLETE * bool(problem)


def diff_recordings(before: str, after: str, html: str | None, as_json: bool) -> int:
    from samebits_daemon.recordings import comparison, folder

    _check_html(html, as_json)
    one, other = (folder.read(Path(each), each) for each in (before, after))
    if Path(before).samefile(after):
        remark(f"Both name the recording {before}.")
    return _report(comparison.compare(one, other).comparison, html, as_json)


def _report(comparison: Comparison, html: str | None, as_json: bool) -> int:
    from samebits_daemon.report.json import comparison_document
    from samebits_daemon.report.page.comparison import comparison_page
    from samebits_daemon.report.terminal.comparison import comparison_text

    if as_json:
        emit(comparison_document(comparison))
    elif html != exports.STANDARD_OUTPUT:
        emit(comparison_text(result_console(), comparison))
    if html is not None and not exports.write_file("html", html, comparison_page(comparison)):
        return comparison.exit_status or INCOMPLETE
    return comparison.exit_status


def _check_html(html: str | None, as_json: bool) -> None:
    exports.Exports({} if html is None else {"html": html}).check(as_json)
