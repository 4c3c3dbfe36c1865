"""`samebits baseline` and `samebits diff`."""

from pathlib import Path

import click

import samebits
from samebits._waivers import named_by
from samebits.errors import InvalidRequestError
from samebits.records import Baseline, Severity
from samebits_daemon.cli import opening, options
from samebits_daemon.cli.commands.trace import diff_recordings
from samebits_daemon.cli.streams import emit, remark, result_console
from samebits_daemon.model.recordings import manifests_in
from samebits_daemon.report.commands import command, rerun_options
from samebits_daemon.report.words import one_line


def _are_recordings(before: str, after: str) -> bool:
    """A folder that only happens to have a schedule's name does not count."""
    paths = (Path(before), Path(after))
    return any(map(manifests_in, paths)) or "/" in after or all(each.is_dir() for each in paths)


@click.command(short_help="Compare two recordings, or two sweeps.")
@click.argument("before")
@click.argument("after")
@options.server
@options.fail_on
@options.everything
@options.as_json
@options.html
def diff(
    *,
    before: str,
    after: str,
    server: str | None,
    fail_on: Severity,
    everything: bool,
    html: str | None,
    as_json: bool,
) -> int:
    """Show where two recordings part, or what changed between two sweeps. Nothing runs.

    A recording is a folder from `samebits record`. A sweep is an id, the start of one, or `latest`.
    BEFORE may also be a schedule's name, for its baseline.

    \b
    Exit status:
      1  the recordings differ; for sweeps, drift or a new finding at or above --fail-on
      3  nothing was compared, or a comparison could not be made
    """
    if not server and _are_recordings(before, after):
        return diff_recordings(before, after, html, as_json)
    if html is not None:
        raise InvalidRequestError("--html is for two recordings. For a sweep, use `samebits show`.")
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.diff import diff_text

    with opening.records(server) as source:
        if isinstance(source, samebits.Client):
            found = source.diff_sweeps(before, after)
        else:
            from samebits_daemon.sweep.baseline.service import diff_sweeps

            found = diff_sweeps(source.store, before, after)
        sweeps = (source.get_sweep(found.before), source.get_sweep(found.after))
        waivers = named_by((*found.changed, *found.new, *found.gone), source.list_waivers())
    if found.before == found.after:
        remark(f"Both name sweep {found.after}.")
    elif sweeps[0].created_at > sweeps[1].created_at:
        remark(f"Sweep {found.before}, given as BEFORE, is the later of the two.")
    if as_json:
        emit(document(diff=found, waivers=waivers))
    else:
        emit(
            diff_text(
                found,
                sweeps,
                waivers,
                result_console(),
                fail_on=fail_on,
                everything=everything,
                server=server,
            )
        )
    return found.exit_status(fail_on)


@click.command()
@click.argument("sweep", required=False)
@click.option(
    "--schedule",
    metavar="NAME",
    help="The schedule whose baseline it is. Default: the sweep's own.",
)
@click.option("--unpin", is_flag=True, help="Leave the schedule without a baseline.")
@options.server
@options.as_json
def baseline(
    sweep: str | None, schedule: str | None, unpin: bool, server: str | None, as_json: bool
) -> None:
    """Pin a sweep as a schedule's baseline, or list the baselines.

    SWEEP is an id, the start of one, or `latest`. The schedule's later sweeps are compared with it,
    and it is never deleted. A sweep that has no schedule is pinned as `adhoc`: compare with it by
    `run --baseline adhoc`.
    """
    from samebits_daemon.report.json import document

    if schedule is not None and not schedule.strip():
        raise InvalidRequestError("--schedule is empty")
    if unpin and sweep is None and schedule is None:
        raise InvalidRequestError("--unpin needs --schedule NAME, or the sweep that is pinned")
    with opening.records(server) as source:
        pinned = [each for each in source.list_baselines() if schedule in (None, each.schedule)]
        if unpin:
            if sweep is not None:
                schedule = _schedule_pinned_to(source.get_sweep(sweep).id, pinned, schedule)
            done = source.unpin_baseline(schedule or "")
            said = f"Unpinned sweep {done.sweep}: {done.schedule} has no baseline now."
        elif sweep is not None:
            done = source.pin_baseline(sweep, schedule=schedule or "")
            said = f"Pinned sweep {done.sweep} as the baseline of {done.schedule}"
            old = next(
                (each.sweep for each in pinned if each.schedule == done.schedule), done.sweep
            )
            said += "." if old == done.sweep else f", in place of {old}."
            if done.schedule == "adhoc":
                fleet = rerun_options(source.get_sweep(done.sweep), server)
                remark(f"Compare with it by `{command('run', '--baseline', 'adhoc', *fleet)}`.")
            elif not server and all(s.schedule != done.schedule for s in source.list_sweeps()):
                remark(f"No schedule named {done.schedule!r} has run here yet.")
        else:
            return _list(pinned, server, as_json)
    emit(document(baseline=done) if as_json else one_line(said) + "\n")
    return None


def _schedule_pinned_to(sweep: str, pinned: list[Baseline], schedule: str | None) -> str:
    """The one schedule that has this sweep as its baseline."""
    names = [each.schedule for each in pinned if each.sweep == sweep]
    if not names:
        raise InvalidRequestError(
            f"sweep {sweep} is not the baseline of {schedule or 'any schedule'}"
        )
    if names[1:]:
        raise InvalidRequestError(
            f"sweep {sweep} is the baseline of {' and '.join(names)}: choose with --schedule"
        )
    return names[0]


def _list(pinned: list[Baseline], server: str | None, as_json: bool) -> None:
    from samebits_daemon.report.json import document
    from samebits_daemon.report.terminal.listings import baselines_text

    if as_json:
        emit(document(baselines=pinned))
    elif pinned:
        emit(baselines_text(result_console(), pinned))
    else:
        pin = command("baseline", "SWEEP", server=server)
        remark(f"No baseline is pinned. Pin one with `{pin}`.")
