"""Traces functions in this process, as the recorder traces a script."""

from samebits_daemon.alignment.pairing import pair
from samebits_daemon.alignment.table import Table
from samebits_daemon.model.traces import RESULTS
from samebits_daemon.tracer.sites import Sites
from samebits_daemon.tracer.tracer import Tracer, unobserved


def table_of(function, *args):
    """What the function returns, if anything, stands for the weights after a step."""
    tracer = Tracer(Sites())
    with tracer:
        results = function(*args)
    with unobserved():
        if results is not None:
            tracer.end(tracer.begin(RESULTS, [results]), [])
        return Table([tracer.rows.send(0).packed()])


def paired(function, one=False, other=True):
    return pair(table_of(function, one), table_of(function, other), [0])
