"""samebits serve"""

import logging
import os
from pathlib import Path

import click


@click.command()
@click.option(
    "--settings",
    "settings_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of suites, configs and addresses. The other options win over it.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where to serve gRPC. Port 0 picks a free one.  [default: 127.0.0.1:7447]",
)
@click.option(
    "--http", metavar="HOST:PORT", help="Where to serve /metrics.  [default: 127.0.0.1:9447]"
)
@click.option("--ray", metavar="ADDRESS", help="Use this Ray cluster instead of an embedded one.")
@click.option(
    "--insecure",
    is_flag=True,
    help="Allow gRPC and pages beyond loopback without a token and TLS.",
)
def serve(
    settings_file: Path | None,
    listen: str | None,
    http: str | None,
    ray: str | None,
    insecure: bool,
) -> None:
    """Run the daemon: sweeps on Ray, gRPC for clients, metrics for Prometheus."""
    # gRPC reads this as it loads. Its fork handlers can stall a process that starts children.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from samebits_daemon.server import daemon
    from samebits_daemon.server.settings import Settings, read_settings, with_options

    settings = Settings() if settings_file is None else read_settings(settings_file)
    settings = with_options(settings, listen=listen, http=http, ray=ray, insecure=insecure)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("samebits_daemon").setLevel(logging.INFO)

    def announce(bound: daemon.Addresses) -> None:
        click.echo(f"samebits is serving gRPC on {bound.grpc} and http://{bound.http}/metrics")

    daemon.serve(settings, on_ready=announce)
