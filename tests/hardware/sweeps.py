"""Sweeps with the real command, and looks things up in its JSON."""

from pathlib import Path

from tests.runner.devices.command import samebits
from tests.sweeping import having

WORKLOADS = Path(__file__).with_name("workloads.py")
LAYERS = Path(__file__).with_name("layers.py")
SHARED = "--share-gpus"  # other tests, and other steps of the kit, use the cards meanwhile


def sweep(
    *workloads,
    suite=WORKLOADS,
    configs=("default",),
    checks=("forward",),
    devices=(),
    repeats=3,
    processes=1,
    more=(),
):
    swept = samebits(
        *("run", suite, "--repeats", repeats, "--processes", processes),
        *(f"--match={name}" for name in workloads),
        *(f"--config={name}" for name in configs),
        *(f"--check={name}" for name in checks),
        *(f"--device={device.id}" for device in devices),
        *(*more, SHARED, "--json", "--observations"),
    )
    assert swept.status != 2, swept.errors
    return swept


def only(swept, workload, device, config="default", **fields):
    (found,) = having(swept.observations, workload, device=device.id, config=config, **fields)
    return found


def findings_of(swept, card, workload=None, **fields):
    return [f for f in having(swept.findings, workload, **fields) if f.devices[0] == card.id]


def errors(swept):
    return [each.message for each in having(swept.findings, None, severity="error")]
