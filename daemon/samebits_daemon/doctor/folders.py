"""The home, the temporary folder and the store."""

import os
import shutil
import tempfile
from pathlib import Path

from samebits.errors import InvalidRequestError, UnavailableError
from samebits_daemon.doctor.diagnosis import Diagnosis, DiagnosisLevel, sentence
from samebits_daemon.store.db.backends import backend_for
from samebits_daemon.store.inspection import revision_of
from samebits_daemon.store.schema import REVISION

_TOO_LITTLE, _LITTLE = 256 << 20, 2 << 30  # bytes free


def home(folder: Path) -> Diagnosis:
    elsewhere = "set SAMEBITS_HOME to another folder"
    return _folder("home", folder, elsewhere, "Run `samebits prune`, free some space")


def temporary() -> Diagnosis:
    """Check the folder that TMPDIR names. If it is unusable, Python silently picks another."""
    given = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
    if not os.path.isdir(given):  # noqa: PTH112  (never raises)
        advice = "Make it, or set TMPDIR to another folder."
        return Diagnosis("temporary", DiagnosisLevel.PROBLEM, f"{given} is not a folder.", advice)
    return _folder("temporary", Path(given), "set TMPDIR to another folder", "Free some space")


def _folder(subject: str, folder: Path, elsewhere: str, make_room: str) -> Diagnosis:
    """If the folder does not exist yet, check its nearest parent that does."""
    folder = folder.absolute()
    present = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        free = shutil.disk_usage(present).free
        if free >= _TOO_LITTLE:
            with tempfile.TemporaryFile(dir=present, buffering=0) as file:
                file.write(b"samebits")
    except OSError as error:
        message = f"{folder} cannot be written: {error.strerror}."
        advice = f"Make {present} a folder that this user may write to, or {elsewhere}."
        return Diagnosis(subject, DiagnosisLevel.PROBLEM, message, advice)
    if free >= _LITTLE:
        return Diagnosis(
            subject, DiagnosisLevel.OK, f"{folder} is writable, with {free >> 30:,} GiB free."
        )
    outcome = DiagnosisLevel.PROBLEM if free < _TOO_LITTLE else DiagnosisLevel.WARNING
    message = f"{folder} has only {free >> 20:,} MiB free."
    return Diagnosis(subject, outcome, message, f"{make_room}, or {elsewhere}.")


def store(folder: Path, url: str) -> Diagnosis:
    def problem(message: str, advice: str) -> Diagnosis:
        return Diagnosis("store", DiagnosisLevel.PROBLEM, message, advice)

    try:
        backend = backend_for(folder, url)
    except InvalidRequestError as error:
        return problem(sentence(error), "It is named by SAMEBITS_STORE_URL, or the settings' url.")
    name, file = backend.name, backend.file
    try:
        revision = revision_of(backend)
    except UnavailableError as error:
        advice = "Check that the database runs, and the URL's host, user, password and name."
        if file:
            advice = "Check its permissions. If it is damaged, restore it or move it away."
        return problem(f"{name} cannot be read: {str(error).rstrip('.')}.", advice)
    if revision is not None and revision > REVISION:
        return problem(
            f"{name} was written by a newer samebits: its revision is {revision}, and this one"
            f" reads up to {REVISION}.",
            "Upgrade samebits, or choose another store.",
        )
    if file:
        needed = [file] * os.path.lexists(file) + [file.parent] * (file.parent != folder)
        for path in needed:
            if not os.access(path, os.W_OK):
                advice = f"See that {path} exists, and that this user may write to it."
                return problem(f"{name} cannot be written.", advice)
    if revision is None:
        return Diagnosis("store", DiagnosisLevel.OK, f"{name} holds nothing yet.")
    later = "" if revision == REVISION else f" Its next use migrates it to {REVISION}."
    return Diagnosis(
        "store", DiagnosisLevel.OK, f"{name} can be read, at revision {revision}.{later}"
    )
