"""Running a sweep to its end, here or through a daemon."""

import dataclasses
import threading
from collections.abc import Sequence

import samebits
from samebits.errors import InvalidRequestError
from samebits.records import Report, State, SweepRequest
from samebits_daemon.cli import opening
from samebits_daemon.cli.interrupts import cancel_on_signal
from samebits_daemon.cli.progress import progress
from samebits_daemon.local import session
from samebits_daemon.model.cases import is_path


def run_here(request: SweepRequest, ray: str | None, pythons: Sequence[str]) -> Report:
    session.require_fleet(ray)
    if not ray:
        session.warm_up(request)
    from samebits_daemon.dispatch.process.interpreters import parse_interpreters
    from samebits_daemon.sweep.engine import run_sweep
    from samebits_daemon.sweep.lifecycle import submit
    from samebits_daemon.sweep.planning.requests import make_plan

    stop = threading.Event()
    with opening.local_store() as store:
        plan = make_plan(request, store)
        with cancel_on_signal() as cancel_by, session.fleet(ray, store.tensors, pythons) as fleet:
            sweep = submit(store, plan, ray=ray or "", interpreters=parse_interpreters(pythons))
            cancel_by(stop.set)
            with progress() as on_change:
                sweep = run_sweep(store, fleet, sweep.id, stop=stop, on_change=on_change)
        if sweep.state is State.REJECTED:
            # A typing mistake should not become the latest sweep.
            store.sweeps.discard_sweep(sweep.id)
            raise InvalidRequestError(sweep.error)
        return store.get_report(sweep.id)


def run_through(request: SweepRequest, server: str) -> Report:
    for suite in request.suites:
        if is_path(suite):
            raise InvalidRequestError(
                f"{suite} cannot be run with --server: a daemon takes the names of its suites,"
                " never code. Leave --server out, or use --ray"
            )
    options = dataclasses.asdict(request)
    with samebits.Client(server) as client:
        with cancel_on_signal() as cancel_by:
            sweep_id = client.start_sweep(*options.pop("suites"), **options).id
            cancel_by(lambda: client.cancel_sweep(sweep_id))
            with progress() as on_change:
                for sweep in client.watch_sweep(sweep_id):
                    on_change(sweep)
        report = client.get_report(sweep_id)
    if report.sweep.state is State.REJECTED:
        raise InvalidRequestError(report.sweep.error)
    return report
