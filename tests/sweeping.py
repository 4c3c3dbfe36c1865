"""Runs real sweeps inside the test's process, and looks things up in them."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

from samebits import Observation, Report, Severity, SweepRequest
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.inquiry.inquiry import Inquiry
from samebits_daemon.local import session
from samebits_daemon.store import Store
from samebits_daemon.sweep.engine import run_sweep
from samebits_daemon.sweep.lifecycle import submit
from samebits_daemon.sweep.planning.requests import make_plan


class ThisMachine(LocalFleet):
    """All tests of a process share its fork servers, as the calls of `samebits.check` do."""

    def __init__(self, tensors, interpreters=None):
        super().__init__(tensors, interpreters, session.starter())


def having(records, workload, **fields):
    wanted = {"workload": workload, **fields} if workload else fields
    return [r for r in records if all(getattr(r, name) == value for name, value in wanted.items())]


@dataclass
class Swept:
    report: Report
    all_observations: list[Observation]

    def findings(self, workload=None, **fields):
        return having(self.report.findings, workload, **fields)

    def observations(self, workload=None, **fields):
        return having(self.all_observations, workload, **fields)

    def alarms(self, workload=None, **fields):
        """The messages of its warnings and errors, provided that it really ran."""
        assert self.observations(workload, status="ok"), self.observations(workload)
        return [f.message for f in self.findings(workload, **fields) if f.severity != Severity.INFO]


@contextmanager
def reopened(home, swept):
    """The sweep as an inquiry, for `explain`, `repro` and `tolerances`."""
    with (
        Store(home) as store,
        closing(ThisMachine(store.tensors)) as fleet,
        Inquiry(store, fleet, swept.report.sweep.id) as inquiry,
    ):
        yield inquiry


def sweep(home, *suites, fleet=None, stop=None, on_change=None, **request):
    """`fleet` makes a fleet from the store's tensors. By default it is this machine."""
    with Store(home) as store:
        plan = make_plan(SweepRequest(suites=tuple(map(str, suites)), **request), store)
        with closing((fleet or ThisMachine)(store.tensors)) as machines:
            done = run_sweep(
                store, machines, submit(store, plan).id, stop=stop, on_change=on_change
            )
        return Swept(store.get_report(done.id), list(store.observations.list_observations(done.id)))
