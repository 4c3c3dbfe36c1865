"""`samebits serve`."""

import logging
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from samebits.errors import InvalidRequestError, SamebitsError
from samebits_daemon.cli import BAD_INPUT, INCOMPLETE
from samebits_daemon.cli.streams import emit

if TYPE_CHECKING:
    from samebits_daemon.server.settings import Settings


@click.command()
@click.option(
    "--settings",
    "settings_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of schedules, suites, configs and more. The other options override it.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where to serve gRPC. Port 0 picks a free one.  [default: 127.0.0.1:7447]",
)
@click.option(
    "--http",
    metavar="HOST:PORT",
    help="Where to serve /metrics and the pages.  [default: 127.0.0.1:9447]",
)
@click.option("--ray", metavar="ADDRESS", help="Use this Ray cluster instead of an embedded one.")
@click.option(
    "--insecure",
    is_flag=True,
    help="Allow gRPC and pages beyond loopback without a token and TLS.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="How to write the log, on standard error.  [default: text]",
)
@click.option(
    "--check",
    is_flag=True,
    help="Only check the settings, and say when each schedule fires next.",
)
def serve(
    settings_file: Path | None,
    listen: str | None,
    http: str | None,
    ray: str | None,
    insecure: bool,
    log_format: str | None,
    check: bool,
) -> int:
    """Run the daemon: sweeps on Ray, gRPC for clients, metrics for Prometheus.

    SIGHUP reloads the settings.
    """
    if not check:  # SIGHUP must not end the process before the daemon installs its handler
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # gRPC reads this as it loads. Its fork handlers can stall a process that starts children.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from samebits_daemon.server import daemon, logs
    from samebits_daemon.server.settings import Settings, read_settings, with_options

    def read() -> Settings:
        settings = Settings() if settings_file is None else read_settings(settings_file)
        return with_options(
            settings, listen=listen, http=http, ray=ray, insecure=insecure, log_format=log_format
        )

    if check:
        daemon.check(settings := read())
        emit(_checked(settings))
        return 0

    def announce(bound: daemon.Serving) -> None:
        served = f"gRPC on {bound.grpc} and http://{bound.http}/metrics"
        click.echo(f"samebits is serving {served} (pages: {bound.pages_url})")

    logs.start(log_format or "text")
    try:
        first = [read()]
        logs.start(log_format := first[0].log_format)
        daemon.serve(lambda: first.pop() if first else read(), on_ready=announce)
    except SamebitsError as error:
        if log_format != "json":
            raise
        logging.getLogger(__name__).critical("%s", error)  # the log must hold only JSON
        return BAD_INPUT if isinstance(error, InvalidRequestError) else INCOMPLETE
    return 0


def _checked(settings: "Settings") -> str:
    from samebits_daemon.report.terminal.schedules import moment
    from samebits_daemon.server.cron import next_after
    from samebits_daemon.sweep.lifecycle import now

    lines = ["The settings are valid." + ("" if settings.schedules else " They name no schedule.")]
    for each in settings.schedules:
        when = moment(next_after(each.cron, each.timezone, now()), each.timezone)
        lines.append(f"{each.name} fires next at {when}.")
    return "\n".join(lines) + "\n"
