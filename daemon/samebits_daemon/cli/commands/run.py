"""`samebits run`. Its options are named after the fields of `SweepRequest`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from samebits.records import Check, Severity, SweepRequest
from samebits_daemon.cli import options
from samebits_daemon.cli.exports import Exports, export_options
from samebits_daemon.model.configs import PRESETS

Function = TypeVar("Function", bound=Callable[..., Any])


def _many(option: str, field: str, metavar: str, text: str) -> Callable[[Function], Function]:
    return click.option(option, field, metavar=metavar, multiple=True, help=text)


def _one(option: str, field: str, metavar: str, text: str) -> Callable[[Function], Function]:
    default = getattr(SweepRequest(), field)
    text += f"  [default: {default:g}]" if default else ""
    return click.option(option, field, metavar=metavar, default=default, help=text)


@click.command(
    short_help="Sweep suites or workload files, and report.",
    epilog=f"Configs: {', '.join(PRESETS)}.\n\n`samebits flags` lists the flags. Quote a matrix: "
    "--config 'threads=1|2,tf32=on|off' makes four configs.",
)
@click.argument("suites", metavar="[SUITE | FILE.py | CAPTURE]...", nargs=-1)
@_many(
    "--config",
    "configs",
    "NAME|FLAG=VALUE,...",
    "Run under this config. Default: default and deterministic, plus tf32 and no_tf32 where there"
    " is an accelerator. With --soak: deterministic.",
)
@_many("--check", "checks", "NAME", f"One of {', '.join(Check)}. Default: the first three.")
@_many(
    "--dtype", "dtypes", "NAME", "Convert the inputs to this dtype. Default: each workload's own."
)
@_many("--match", "match", "GLOB", "Only workloads whose name matches.")
@_many(
    "--device",
    "devices",
    "GLOB",
    "Only devices whose id, node, vendor, model or interpreter matches.",
)
@_one("--repeats", "repeats", "N", "Runs in each process.")
@_one("--processes", "processes", "N", "Fresh processes for each device and config.")
@_one(
    "--timeout",
    "timeout_seconds",
    "SECONDS",
    "Time limit for each case, not counting process start.",
)
@options.budget
@click.option(
    "--soak",
    "soak_seconds",
    metavar="DURATION",
    callback=options.duration,
    help="Then keep repeating on every device for this long, such as 30m, to catch a rare fault.",
)
@click.option(
    "--memory-limit",
    "memory_limit_gib",
    metavar="GIB",
    type=float,
    help="Host memory limit for each runner and its children. Default: half of its node's.",
)
@_one("--cases-from", "cases_from", "SWEEP", "Run that sweep's frozen cases, in place of suites.")
@_one("--baseline", "baseline", "SWEEP", "Compare with that sweep, on its frozen inputs.")
@_one(
    "--reference-device",
    "reference_device",
    "GLOB",
    "The device that the others are compared with. Default: a CPU.",
)
@_one("--rounding-limit", "rounding_limit", "UNITS", "Error units that still count as rounding.")
@_one("--rounding-limit-16bit", "rounding_limit_16bit", "UNITS", "The same for 16-bit types.")
@click.option(
    "--gpu-wait",
    "gpu_wait_seconds",
    metavar="SECONDS",
    type=float,
    help="On Ray: how long to wait for cards that other jobs hold. 0 skips them.",
)
@click.option(
    "--share-gpus",
    is_flag=True,
    help="Also sweep cards that other processes are using. Either side may run out of memory.",
)
@options.python
@options.ray
@options.server
@options.fail_on
@options.everything
@options.as_json
@options.observations
@export_options
def run(
    *,
    pythons: tuple[str, ...],
    ray: str | None,
    server: str | None,
    fail_on: Severity,
    everything: bool,
    as_json: bool,
    observations: bool,
    exports: Exports,
    **fields: Any,
) -> int:
    """Sweep suites or workload files, and report. By default: quick, on this machine's devices.

    --config, --check, --dtype, --match, --device and --python can be repeated. Ctrl-C cancels the
    sweep and reports what had run.
    """
    from samebits_daemon.cli.report_output import present
    from samebits_daemon.cli.sweep_execution import run_here, run_through

    options.check_fleet_options(ray, server, pythons)
    options.check_observations_option(observations, as_json)
    request = SweepRequest(**fields)
    report = run_through(request, server) if server else run_here(request, ray, pythons)
    return present(
        report,
        as_json=as_json,
        everything=everything,
        fail_on=fail_on,
        server=server,
        observations=observations,
        exports=exports,
    )
