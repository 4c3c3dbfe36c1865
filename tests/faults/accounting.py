"""What must hold of a sweep after any fault, read from a store or through a client."""

from collections import Counter
from dataclasses import replace

from samebits import State, Status
from samebits_daemon.local.records import LocalRecords
from samebits_daemon.store import Store


def _readable(source):
    return LocalRecords(source) if isinstance(source, Store) else source


def recorded(source, sweep_id):
    """Its observations so far, each under a key of its own. Judging may add error units later."""
    listed = [
        replace(each, error_units=None) for each in _readable(source).list_observations(sweep_id)
    ]
    found = {(o.workload, o.sample, o.dtype, o.check, o.config, o.device): o for o in listed}
    assert len(found) == len(listed), "an observation counts twice"
    return found


def accounted(source, sweep_id, earlier=None):
    """Checks that nothing `earlier` is lost, and that a finished sweep adds up. Gives them all."""
    sweep = _readable(source).get_sweep(sweep_id)
    found = recorded(source, sweep_id)
    # Even to the seconds that each took, so none was run again.
    assert all(found.get(key) == each for key, each in (earlier or {}).items())
    assert all(each.reason for each in found.values() if each.status is not Status.OK)
    runs = sweep.request.repeats * sweep.request.processes
    assert all(each.runs == runs for each in found.values() if each.status is Status.OK)
    if sweep.state.finished:
        statuses = Counter(each.status for each in found.values())
        assert len(found) == sweep.coverage.planned
        assert {s: getattr(sweep.coverage, s) for s in Status} == {s: statuses[s] for s in Status}
        assert sum(config.coverage.planned for config in sweep.configs) == len(found)
        assert not (sweep.state is State.COMPLETE and statuses[Status.LOST])
    return found
