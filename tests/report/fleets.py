"""Made-up sweeps with every observation, as the page, JUnit and the tables read them."""

from collections import Counter
from dataclasses import replace

from samebits import Check, Kind, Observation, Severity, Status
from samebits.records import (
    Agreement,
    Change,
    ConfigSummary,
    Coverage,
    Diff,
    Uncompared,
    Waiver,
)
from samebits_daemon.report.columns import folded
from samebits_daemon.report.grid import Grid, fill
from tests.report.reports import report
from tests.store.examples import NOON, device, finding

MARKUP = (
    "</script><script>document.title='hacked'</script>"
    "<img src=x onerror=\"document.title='hacked'\">"
    "<!-- ]]> &amp; `id` | $(id) \x00\x1b[2J\u202e\ufffe\ud800"
)


def seen(workload="matmul", status=Status.OK, results=1, **fields):
    ran = {"runs": 6, "digests": tuple(map(str, range(results)))} if status is Status.OK else {}
    usual = {"suite": "mine", "dtype": "float32", "check": Check.FORWARD}
    usual |= {"config": "default", "device": "a/cpu"}
    return Observation(workload=workload, status=status, **usual | ran | fields)


def grid_of(observations, findings=(), *, devices=None, columns=folded, **fields):
    """The report's figures are made to fit the observations."""

    def coverage(some):
        counts = Counter(str(one.status) for one in some)
        workloads = len({one.workload for one in some})
        return Coverage(workloads=workloads, cases=workloads, planned=len(some), **counts)

    devices = devices or [device(id) for id in dict.fromkeys(one.device for one in observations)]
    agreement = fields.pop("agreement", ())
    beside = {"diff": fields.pop("diff", None), "waivers": fields.pop("waivers", ())}
    summaries = tuple(
        ConfigSummary(
            name=name,
            coverage=coverage([one for one in observations if one.config == name]),
            agreement=agreement,
        )
        for name in dict.fromkeys(one.config for one in observations)
    )
    made = report(findings, devices=devices, coverage=coverage(observations), **fields)
    made = replace(made, sweep=replace(made.sweep, configs=summaries), **beside)
    grid = Grid(made, columns(made))
    fill([grid], observations)
    return grid


def troubled(text="odd", **fields):
    """One of everything that can go wrong, with `text` wherever a user's text can be."""
    configs, ids = ("default", f"config {text}"), ("a/cpu", "b/cpu", f"c/{text}")
    outcomes = {
        "sound": {"error_units": 0.4},
        "racy": {"results": 3, "error_units": 20.0},
        "wrong": {"error_units": 2000.0},
        "excused": {"error_units": float("inf"), "dtype": "bfloat16"},
        "close": {"error_units": 0.0},
        "refused": {"status": Status.REFUSED, "reason": "no deterministic implementation"},
        f"workload {text}": {"status": Status.ERROR, "reason": f"RuntimeError: {text}"},
    }
    observations = [
        seen(workload, config=config, device=id, **outcome)
        for workload, outcome in outcomes.items()
        for config in configs
        for id in ids
    ]
    observations.append(seen("sound", Status.UNSUPPORTED, check=Check.BACKWARD, reason="a kink"))
    error = {"kind": Kind.INACCURATE, "severity": Severity.ERROR}
    drift = finding("d1", workload="close", kind=Kind.DRIFT, devices=ids[1:2], config=configs[1])
    findings = [
        finding("e1", workload="wrong", message=f"wrong: {text}", new=True, **error),
        finding("e2", workload="excused", dtype="bfloat16", waiver="w1", **error),
        finding(f"id {text}", workload="racy", runs=6, distinct=3, devices=ids[2:]),
        finding(
            "i1",
            workload="close",
            kind=Kind.DEVICE_MISMATCH,
            severity=Severity.INFO,
            devices=("b/cpu", "a/cpu"),
        ),
        drift,
    ]
    diff = Diff(
        before="0ldsweep",
        after="3f9a1c27",
        compared=30,
        changed=(drift,),
        new=(findings[0],),
        gone=(finding("g1", workload=f"mended {text}"),),
        environment=(Change(name="torch", before="2.13.0", after=f"2.14 {text}", devices=ids),),
        uncompared=(Uncompared(reason=f"new {text}", count=2, workloads=(text,)),),
    )
    usual = {
        "devices": [device(id, model=f"Xeon {text}", driver=text) for id in ids],
        "diff": diff,
        "waivers": (Waiver(id="w1", reason=f"known {text}", expires_at=NOON),),
        "agreement": (
            Agreement(devices=(ids[0], ids[2]), compared=4),
            Agreement(devices=ids[1:2], compared=4),
        ),
        "problems": (f"problem {text}",),
        "notes": (f"note {text}",),
        "absent": (device(f"gone/{text}"),),
        "schedule": f"nightly {text}",
    }
    return grid_of(observations, findings, **usual | fields)


def cards(number, models=("H100", "MI300X")):
    """A CPU, and then cards, eight to a node."""
    return [device()] + [
        device(f"n{n // 8}/gpu{n % 8}", vendor="gpu", model=model, peer_group=model)
        for n in range(number - 1)
        for model in [models[n // 8 % len(models)]]
    ]


def with_a_suspect(number=1024, workloads=("matmul", "conv")):
    devices = cards(number)
    suspect_record = finding(
        "s1",
        kind=Kind.SUSPECT_DEVICE,
        severity=Severity.ERROR,
        devices=(devices[77].id,),
        peers=tuple(one.id for one in devices[1:9]),
    )
    observations = [seen(name, device=one.id) for name in workloads for one in devices]
    observations[500] = seen(workloads[0], Status.CRASHED, device=devices[500].id, reason="SIGBUS")
    agreement = (Agreement(devices=tuple(one.id for one in devices[78:]), compared=2),)
    return grid_of(observations, [suspect_record], devices=devices, agreement=agreement)
