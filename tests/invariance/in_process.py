"""Cases that are frozen and run in the test's own process, which saves starting runners."""

from dataclasses import replace

import torch

from samebits._invariances import parse_invariances
from samebits._workload import Declaration, declared
from samebits.records import Check
from samebits_daemon.messages import explain as m
from samebits_daemon.model.cases import Suite
from samebits_daemon.model.rounding import RoundingLimits
from samebits_daemon.runner import explain_tasks
from samebits_daemon.runner.case.freezing import freeze
from samebits_daemon.runner.case.inputs import FrozenInputs
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.case.upstream import Upstream
from samebits_daemon.runner.trial_run.traits import trial_run
from samebits_daemon.suites.workload import from_declaration
from samebits_daemon.tensors.blob_store import digest_of

LIMITS = RoundingLimits(256, 8)
_BLOBS = {}


def keep(parts):
    _BLOBS[digest_of(parts)] = b"".join(parts)
    return digest_of(parts)


def _prepared(case, workload, flags=()):
    return PreparedCase(
        case=case,
        workload=workload,
        function=workload.function(case, Check.FORWARD),
        inputs=FrozenInputs(_BLOBS[case.inputs]),
        upstream=Upstream(_BLOBS[case.upstream]) if case.upstream else None,
        device=torch.device("cpu"),
        features=("float64",),
        flags=dict(flags),
    )


def prepare(function, inputs=None, *, invariant=(), dtype="", flags=(), **options):
    """`function` may be the name of a workload that an imported file has declared."""
    if isinstance(function, str):
        declaration = next(each for each in reversed(declared) if each.name == function)
    else:
        options |= {"file": __file__, "invariances": parse_invariances(invariant)}
        declaration = Declaration("workload", function, inputs, (), **options)
    workload = from_declaration(declaration)
    (case,) = freeze(Suite(name="suite", digest="", path=__file__), workload, dtype, keep)
    untried = _prepared(case, workload)
    case = replace(case, traits=trial_run(untried, untried))
    return _prepared(case, workload, flags)


def locate(task_type, prepared, check=Check.VARIANTS, symptom=m.Symptom.FAULT, **fields):
    task = task_type(prepared.case, check, limits=LIMITS, symptom=symptom, **fields)
    return answer(task, prepared)


def answer(task, prepared):
    try:
        return explain_tasks.answer(task, prepared, keep)
    finally:
        prepared.workload.captured.bind({})


def try_alone(prepared, lone, runs=1):
    return answer(m.TryOp(lone, Check.FORWARD, runs, 60), _prepared(lone, prepared.workload))
