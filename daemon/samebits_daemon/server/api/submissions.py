"""Makes StartSweep idempotent: a sweep's id is derived from the request id."""

from collections.abc import Callable
from dataclasses import replace

from samebits.errors import InvalidRequestError, NotFoundError, SamebitsError
from samebits.records import Sweep, SweepRequest
from samebits_daemon.model.names import stable_id
from samebits_daemon.model.plan import Plan
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.store import Store
from samebits_daemon.sweep.lifecycle import ID_DIGITS

_LONGEST_ID = 200


def submit_once(
    store: Store, queue: SweepQueue, request_id: str, asked: SweepRequest, plan: Callable[[], Plan]
) -> Sweep:
    """Submit a sweep once. A retry is not planned again, since its files may have changed."""
    if not request_id:
        return queue.submit(plan())
    if len(request_id) > _LONGEST_ID:
        raise InvalidRequestError(f"a request id has at most {_LONGEST_ID} characters")
    sweep_id = stable_id("request", request_id)[:ID_DIGITS]
    # Leave out defaults, so that the digest stays the same when a release adds a field.
    given = {k: value for k, value in vars(asked).items() if value != getattr(SweepRequest, k)}
    submission = stable_id(request_id, given)

    def earlier() -> Sweep | None:
        try:
            if store.sweeps.get_plan(sweep_id).submission == submission:
                return store.sweeps.get_sweep(sweep_id)
        except NotFoundError:
            return None
        raise InvalidRequestError(
            f"request id {request_id!r} belongs to another request, that of sweep {sweep_id}"
        )

    if sweep := earlier():
        return sweep
    try:
        return queue.submit(replace(plan(), submission=submission), sweep_id=sweep_id)
    except SamebitsError:
        if sweep := earlier():  # the first call was still under way
            return sweep
        raise
