"""Runs each sweep once, however many tests and xdist workers wait for it."""

import fcntl
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pytest

from samebits import SamebitsError, SweepRequest
from samebits_daemon.local import extras

Outcomes = dict[str, Sequence[str]]  # by workload: its verdict, text and warning

_SWEPT = pytest.StashKey[dict[str, Outcomes]]()


def outcomes_of(
    config: pytest.Config, path: Path, workloads: Sequence[str], options: Mapping[str, Any]
) -> Outcomes:
    key = json.dumps([str(path), workloads, options], sort_keys=True)
    swept = config.stash.setdefault(_SWEPT, {})
    if key in swept:
        return swept[key]
    worker = getattr(config, "workerinput", None)
    if not worker or not config.option.basetemp:  # a worker on another machine has none
        swept[key] = _sweep(config, path, workloads, options)
        return swept[key]
    # xdist gives each worker a folder in the run's own.
    name = hashlib.sha256(f"{worker['testrunuid']}{key}".encode()).hexdigest()
    with (Path(config.option.basetemp).parent / f"samebits-{name}.json").open("a+") as shared:
        fcntl.flock(shared, fcntl.LOCK_EX)
        shared.seek(0)
        if not (text := shared.read()):
            shared.write(text := json.dumps(_sweep(config, path, workloads, options)))
    swept[key] = json.loads(text)
    return swept[key]


def _sweep(
    config: pytest.Config, path: Path, workloads: Sequence[str], options: Mapping[str, Any]
) -> Outcomes:
    fields = dict(options)
    ray, home = fields.pop("ray", None), fields.pop("home", None)
    fail_on, allow = fields.pop("fail_on", "error"), fields.pop("allow", ())
    try:
        extras.require("daemon" if ray else "runner")
        from samebits_daemon.testing.files import sweep_file

        outcomes = sweep_file(
            path,
            workloads,
            SweepRequest(**fields),
            fail_on=fail_on,
            allow=allow,
            ray=ray,
            home=config.invocation_params.dir / Path(home).expanduser() if home else None,
        )
    except SamebitsError as error:
        return dict.fromkeys(workloads, ("failed", str(error), ""))
    return {name: astuple(outcome) for name, outcome in outcomes.items()}
