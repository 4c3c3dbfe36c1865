"""Runs a user's command with the recorder in each of its Python processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from samebits.errors import InvalidRequestError, UnavailableError
from samebits_daemon.model import recordings
from samebits_daemon.model.recordings import OPS_SUFFIX, STOPPED_SUFFIX, Request
from samebits_daemon.recordings.folder import Manifest

_STARTUP = str(Path(__file__).parents[1] / "recorder" / "startup")
# Once a process has passed the window, this is the most that the other ranks get to do so too.
# Once they have, processes that take no steps get less.
_SECONDS_FOR_RANKS, _SECONDS_FOR_OTHERS = 60.0, 2.0
# A shell script may replace PYTHONPATH. These programs get a wrapper that adds the recorder again.
_PROGRAMS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")
_WRAPPER = f"""#!/bin/sh
export PYTHONPATH={shlex.quote(_STARTUP)}"${{PYTHONPATH:+:$PYTHONPATH}}"
set -f; IFS=:; rest=
for folder in $PATH; do [ "$folder" = "${{0%/*}}" ] || rest="$rest${{rest:+:}}$folder"; done
PATH=$rest exec "${{0##*/}}" "$@"
"""
# The value in `--hf-token VALUE` or `API_KEY=VALUE`, but not in `--max-tokens 64`.
_SECRET_NAME = "(?:token|secret|password|key)"
_SECRET = re.compile(rf"(?i)({_SECRET_NAME}=|--[\w.-]{{0,40}}{_SECRET_NAME}[ \0])(?!--)[^\s\0]+")


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class Job:
    command: tuple[str, ...]
    first_step: int = 0
    start: int = 0  # these five are as in `Request`
    stop: int | None = None
    end_job: bool = False
    once: str = ""
    always: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    stdin: int | None = None  # as for `subprocess`
    stdout: int | None = None
    stderr: int | None = None
    deadline: float = float("inf")  # of `time.monotonic`


Watcher = Callable[["subprocess.Popen[bytes]"], AbstractContextManager[object]]


def record(job: Job, folder: Path, while_running: Watcher = nullcontext) -> Manifest:
    """Raises OutOfTimeError at the job's deadline. On any exception, it ends the job."""
    folder = folder.absolute()
    window = (job.first_step, job.start, job.stop)
    request = Request(str(folder), os.getpid(), *window, job.end_job, job.once, job.always)
    directory = os.fsencode(Path.cwd()).decode(errors="replace")
    manifest = Manifest(
        "samebits recording", recordings.FORMAT, without_secrets(job.command), directory, *window
    )
    _write(manifest, folder)
    try:
        manifest.status, manifest.was_ended = launch(job, request, while_running)
    except InvalidRequestError:
        (folder / recordings.MANIFEST).unlink()
        raise
    manifest.sizes = {each.name: each.stat().st_size for each in folder.glob(f"*{OPS_SUFFIX}")}
    _write(manifest, folder)
    return manifest


def launch(job: Job, request: Request, while_running: Watcher) -> tuple[int, bool]:
    """Returns the job's exit status, and whether it was ended after the window."""
    folder = Path(request.folder)
    with _environment(job, request) as environment:
        try:
            process = subprocess.Popen(
                job.command, env=environment, stdin=job.stdin, stdout=job.stdout, stderr=job.stderr
            )
        except OSError as error:
            hint = " Put `python` before it." if job.command[0].endswith(".py") else ""
            raise InvalidRequestError(
                f"cannot run {job.command[0]!r}: {error.strerror}.{hint}"
            ) from None
        try:
            with while_running(process):
                was_ended = _wait(process, folder, job)
        finally:
            _end(process)
            for marker in folder.glob(f"*{STOPPED_SUFFIX}"):
                marker.unlink()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode, was_ended


def without_secrets(command: tuple[str, ...]) -> tuple[str, ...]:
    """A recording may be sent to someone else."""
    return tuple(_SECRET.sub(r"\1...", "\0".join(command)).split("\0"))


def _write(manifest: Manifest, folder: Path) -> None:
    draft = folder / f"{recordings.MANIFEST}.new"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        draft.replace(folder / recordings.MANIFEST)
    except OSError as error:
        raise UnavailableError(f"cannot write to {folder}: {error.strerror}") from None


@contextmanager
def _environment(job: Job, request: Request) -> Iterator[dict[str, str]]:
    environment = {**os.environ, **job.environment}
    environment[recordings.REQUEST_VARIABLE] = json.dumps(request._asdict())
    environment["PYTHONPATH"] = ":".join(filter(None, (_STARTUP, environment.get("PYTHONPATH"))))
    if Path(job.command[0]).name in _PROGRAMS:
        yield environment
        return
    with tempfile.TemporaryDirectory(prefix="samebits-") as wrappers:
        for name in filter(shutil.which, (*_PROGRAMS, "python{}.{}".format(*sys.version_info))):
            Path(wrappers, name).write_text(_WRAPPER)
            Path(wrappers, name).chmod(0o755)
        yield environment | {"PATH": f"{wrappers}:{environment.get('PATH', os.defpath)}"}


def _wait(process: "subprocess.Popen[bytes]", folder: Path, job: Job) -> bool:
    """Until it exits, or has passed the window. Returns whether it has yet to be ended."""
    end_at = float("inf")
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
            return False
        now = time.monotonic()
        if now > job.deadline:
            raise OutOfTimeError
        if job.end_job and (markers := list(folder.glob(f"*{STOPPED_SUFFIX}"))):
            # Each marker holds the number of ranks, once it is written.
            ranks = max(int(each.read_text() or 2**31) for each in markers)
            everyone = len(markers) >= len(list(folder.glob(f"*{OPS_SUFFIX}")))
            seconds = (
                _SECONDS_FOR_RANKS if len(markers) < ranks else _SECONDS_FOR_OTHERS * (not everyone)
            )
            if now >= (end_at := min(end_at, now + seconds)):
                return True


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With SIGKILL, since a job may answer SIGTERM by saving a checkpoint. Parents go first."""
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        process.wait()
        psutil.wait_procs(children, timeout=1)
