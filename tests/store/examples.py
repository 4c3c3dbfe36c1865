"""Records with everything but the point of a test filled in."""

from datetime import UTC, datetime

import xxhash

from samebits.records import (
    Check,
    Device,
    Finding,
    Kind,
    Severity,
    State,
    Status,
    Sweep,
    SweepRequest,
)
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.configs import Config
from samebits_daemon.model.evidence import Observed, Runs
from samebits_daemon.model.plan import Plan

NOON = datetime(2026, 1, 2, 12, 0, 0, 123456, tzinfo=UTC)
PLAN = Plan(
    request=SweepRequest(suites=("mine",)),
    suites=(Suite(name="mine", digest="d", source=b"\xff\x00", neighbours={"a.py": b"x"}),),
    configs=(Config("default", {}), Config("mixed", {"tf32": True, "threads": 1, "tol": 1.0})),
)


def digest(text):
    return xxhash.xxh3_128_hexdigest(str(text).encode())


def sweep(id="s1", state=State.QUEUED, **fields):
    return Sweep(**{"id": id, "state": state, "created_at": NOON} | fields)


def device(id="a/cpu", **fields):
    usual = {"node": id.split("/")[0], "vendor": "cpu", "model": "Xeon", "torch": "2.13.0+cpu"}
    return Device(id=id, **usual | fields)


def case(workload="matmul", dtype="float32", sample=0, **fields):
    id = digest((workload, dtype, sample))
    usual = {"suite": "mine", "inputs": digest(id)}
    return Case(id=id, workload=workload, dtype=dtype, sample=sample, **usual | fields)


def observed(case, **fields):
    result = (digest(case.id),)
    usual = {
        "check": Check.FORWARD,
        "config": "default",
        "device": "a/cpu",
        "status": Status.OK,
        "seconds": 0.25,
        "runs": Runs(count=6, digests=result, kept=result),
    }
    return Observed(case=case.id, **usual | fields)


def finding(id="f1", **fields):
    usual = {
        "kind": Kind.NONDETERMINISTIC,
        "severity": Severity.WARNING,
        "suite": "mine",
        "workload": "matmul",
        "check": Check.FORWARD,
        "dtype": "float32",
        "config": "default",
        "devices": ("a/cpu",),
        "message": "6 of 6 runs differed.",
    }
    return Finding(id=id, **usual | fields)
