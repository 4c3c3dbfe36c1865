"""`samebits prune`."""

import click

from samebits_daemon.cli import opening
from samebits_daemon.cli.streams import emit

_ABOVE_ZERO = click.FloatRange(0, 10**6, min_open=True)


@click.command()
@click.option(
    "--keep-days",
    metavar="DAYS",
    type=_ABOVE_ZERO,
    help="Keep sweeps for this many days.  [default: 90]",
)
@click.option(
    "--keep-sweeps",
    metavar="N",
    type=click.IntRange(1),
    help="Keep this many sweeps of each schedule.  [default: 200]",
)
@click.option(
    "--max-tensor-gib",
    metavar="GIB",
    type=_ABOVE_ZERO,
    help="Keep at most this many GiB of tensors.  [default: 20]",
)
def prune(**bounds: float | None) -> None:
    """Delete old sweeps and tensors from the local store. A daemon does so by itself.

    It keeps baselines, the sweeps that found a current suspect, and each schedule's newest sweeps.
    """
    import msgspec

    from samebits_daemon.store.repositories.retention import Retention

    if any(bound != bound for bound in bounds.values()):
        raise click.BadParameter("nan is not a number.")
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    with opening.local_store() as store:
        done = (
            store.retention.prune(msgspec.convert(given, Retention))
            or "there was nothing to delete"
        )
    emit(f"{done[0].upper()}{done[1:]}.\n")
