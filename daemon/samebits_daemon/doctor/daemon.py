"""A daemon that the user named, as its clients see it."""

from collections.abc import Iterator

from samebits._client import Client
from samebits.errors import InvalidRequestError, PermissionDeniedError, SamebitsError
from samebits_daemon.doctor import hardware
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel, sentence

_ANSWER_SECONDS = 20
_THERE = "On the daemon's machine, read its log and run `samebits doctor --settings FILE`."
_TOKEN = "Set SAMEBITS_TOKEN, or SAMEBITS_TOKEN_FILE, to a token from the daemon's token files."


def daemon(address: str) -> Iterator[Diagnosis]:
    trouble = ""
    try:
        with Client(address, timeout=_ANSWER_SECONDS) as client:
            list(client.list_sweeps(limit=1))
    except SamebitsError as error:
        if "cannot use the store" not in (trouble := str(error)):
            yield Diagnosis("daemon", DiagnosisLevel.PROBLEM, sentence(error), _advice(error))
            for subject in ("store", "devices"):
                yield Diagnosis(subject, DiagnosisLevel.UNCHECKED, "The daemon could not be asked.")
            return
    yield Diagnosis("daemon", DiagnosisLevel.OK, f"{address} answers, and lets this client read.")
    if trouble:
        yield Diagnosis("store", DiagnosisLevel.PROBLEM, sentence(trouble), _THERE)
    else:
        yield Diagnosis("store", DiagnosisLevel.OK, "The daemon can read its store.")
    try:
        with Client(address) as client:  # a probe takes longer
            inventory = client.get_inventory()
    except SamebitsError as error:
        yield Diagnosis("devices", DiagnosisLevel.PROBLEM, sentence(error), _THERE)
    else:
        yield from hardware.devices(inventory)


def _advice(error: SamebitsError) -> str:
    if isinstance(error, PermissionDeniedError):
        return _TOKEN
    if isinstance(error, InvalidRequestError):
        return "Correct the SAMEBITS_TOKEN or SAMEBITS_TLS variable of that name."
    return (
        "Give the address that `samebits serve` printed for gRPC. If it serves TLS, set"
        " SAMEBITS_TLS_CA."
    )
