"""`samebits doctor`."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from samebits._address import parse_address
from samebits.errors import SamebitsError
from samebits_daemon.cli import INCOMPLETE, options
from samebits_daemon.cli.streams import emit, result_console
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel, sentence
from samebits_daemon.local import extras

if TYPE_CHECKING:
    from samebits_daemon.server.settings import Settings


@click.command(short_help="Look for the usual causes of trouble, and say what to do.")
@options.ray
@options.server
@options.python
@click.option(
    "--settings",
    "settings_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also check a daemon's settings, and the store, cluster and installs that they name.",
)
@options.as_json
def doctor(
    ray: str | None,
    server: str | None,
    pythons: tuple[str, ...],
    settings_file: Path | None,
    as_json: bool,
) -> int:
    """Look for the usual causes of trouble, and say what to do about each.

    It changes nothing, and contacts only what you name. Exits 3 if it finds a problem.
    """
    from samebits_daemon.cli.interrupts import raise_on_signal
    from samebits_daemon.dispatch.process import interpreters
    from samebits_daemon.dispatch.ray import settings
    from samebits_daemon.doctor.terminal import diagnoses_text
    from samebits_daemon.report.json import document

    options.check_fleet_options(ray, server, pythons)
    # A malformed option is a usage error, and not a diagnosis.
    installs = interpreters.parse_interpreters(pythons)
    if server:
        parse_address(server)
    if ray and ray != "auto":
        settings.parse_address(ray)
    with raise_on_signal():
        found = list(_examine(ray, server, installs, settings_file))
    emit(document(diagnoses=found) if as_json else diagnoses_text(result_console(), found))
    return INCOMPLETE if any(each.outcome is DiagnosisLevel.PROBLEM for each in found) else 0


def _examine(
    ray: str | None, server: str | None, installs: Mapping[str, str], settings_file: Path | None
) -> Iterator[Diagnosis]:
    from samebits_daemon.doctor.daemon import daemon

    yield _extras("daemon" if ray or settings_file else "cli" if server else "runner")
    settings = None
    if settings_file:
        settings, diagnosis = _settings(settings_file, ray)
        yield diagnosis
    if server:
        yield from daemon(server)
        why = "Run `samebits doctor` on the daemon's machine, and on its nodes."
        yield from _unchecked(why, "home", "compiler")
    elif settings:
        installs = {**settings.interpreters, **installs}
        yield from _machine(ray or settings.ray.address, installs, settings.store.url)
        if not ray and not settings.ray.address:
            yield from _unchecked("Only `samebits serve` starts the embedded Ray.", "ray")
    else:
        yield from _machine(ray, installs, None if settings_file else "")


def _extras(needed: str) -> Diagnosis:
    if missing := extras.missing(needed):
        message = f"The `{needed}` extra lacks {', '.join(missing)}."
        advice = f"In a checkout of samebits, run: pip install '.[{needed}]'"
        return Diagnosis("extras", DiagnosisLevel.PROBLEM, message, advice)
    fullest = [extra for extra in extras.MODULES if not extras.missing(extra)][-1]
    more = "" if fullest == "daemon" else " `serve` and --ray need the `daemon` extra."
    return Diagnosis("extras", DiagnosisLevel.OK, f"The `{fullest}` extra is installed.{more}")


def _settings(file: Path, ray: str | None) -> tuple["Settings | None", Diagnosis]:
    if extras.missing("daemon"):
        return None, Diagnosis(
            "settings", DiagnosisLevel.UNCHECKED, "They need the `daemon` extra."
        )
    from samebits_daemon.server.daemon import check
    from samebits_daemon.server.settings import read_settings, with_options

    try:
        check(settings := with_options(read_settings(file), listen=None, http=None, ray=ray))
    except SamebitsError as error:
        advice = "Correct that, and check again: only the first mistake is shown."
        return None, Diagnosis("settings", DiagnosisLevel.PROBLEM, str(error), advice)
    return settings, Diagnosis("settings", DiagnosisLevel.OK, f"{file} is valid.")


def _machine(ray: str | None, installs: Mapping[str, str], url: str | None) -> Iterator[Diagnosis]:
    """`url` is the store's URL in the settings, or None if the settings could not be read."""
    from samebits_daemon.doctor import folders, hardware, toolchain
    from samebits_daemon.store import default_home

    yield folders.home(default_home())
    yield folders.temporary()
    if url is None:
        yield from _unchecked("The settings may name one, and could not be read.", "store")
    else:
        yield folders.store(default_home(), url or os.environ.get("SAMEBITS_STORE_URL", ""))
    if extras.missing(needed := "daemon" if ray else "runner"):
        subjects = ("ray" if ray else "cards", "devices")
        yield from _unchecked(f"That needs the `{needed}` extra.", *subjects)
    elif ray:
        from samebits_daemon.doctor.cluster import cluster

        yield from cluster(ray, installs)
    else:
        yield from _local_devices(installs)
    if not extras.missing("daemon"):
        yield from hardware.ray_libraries()
    yield toolchain.compiler()
    yield from map(toolchain.headers, [sys.executable, *installs.values()])
    if ray:
        yield from _unchecked("For other nodes, run `samebits doctor` on each.", "compiler")


def _local_devices(installs: Mapping[str, str]) -> Iterator[Diagnosis]:
    from samebits_daemon.dispatch.local_fleet import LocalFleet
    from samebits_daemon.doctor import hardware
    from samebits_daemon.store import default_home
    from samebits_daemon.tensors.blob_store import BlobStore

    inventory = None
    try:
        with closing(LocalFleet(BlobStore(default_home() / "tensors"), installs)) as fleet:
            inventory = fleet.discover()
    except SamebitsError as error:
        advice = "Each install must be Python 3.11 or newer, in which `import torch` works."
        yield Diagnosis("devices", DiagnosisLevel.PROBLEM, sentence(error), advice)
    else:
        yield from hardware.devices(inventory)
    yield from hardware.cards(inventory, os.environ)


def _unchecked(why: str, *subjects: str) -> Sequence[Diagnosis]:
    return [Diagnosis(subject, DiagnosisLevel.UNCHECKED, why) for subject in subjects]
