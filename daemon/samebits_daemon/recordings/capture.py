"""Launches a job for `samebits capture`, and makes a capture of the draft that it leaves."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from samebits.errors import InvalidRequestError, UnavailableError
from samebits_daemon.model import captures
from samebits_daemon.model.capture_drafts import DRAFT_SUFFIX
from samebits_daemon.model.captures import Index, Manifest
from samebits_daemon.model.names import count
from samebits_daemon.model.recordings import FAILED_SUFFIX, Request
from samebits_daemon.recordings.capture_drafts import Draft, read_draft
from samebits_daemon.recordings.capture_index import index_of
from samebits_daemon.recordings.launch import Job, Watcher, launch, without_secrets
from samebits_daemon.tensors.blob_store import digest_of

_FOR_THE_MANIFEST = 256  # bytes, besides its command


@dataclass(frozen=True, kw_only=True)
class Captured:
    status: int  # the job's, or 0 if it was ended after the step
    index: Index | None = None  # None: nothing was captured, and the folder is as it was
    rank: int | None = None
    size: int = 0
    took_the_step: bool = False  # false for a script with no optimiser
    problem: str = ""  # why there is no capture, or only a part of one


def capture(
    job: Job, folder: Path, most_bytes: int, rank: int | None, while_running: Watcher
) -> Captured:
    """Capture step `job.start` into a folder that is new or empty."""
    folder = folder.absolute()
    window = (job.first_step, job.start, job.stop)
    request = Request(
        str(folder), os.getpid(), *window, job.end_job, capture_bytes=most_bytes, capture_rank=rank
    )
    with _private(folder):
        status, was_ended = launch(job, request, while_running)
        return from_drafts(job, request, 0 if was_ended else status)


def from_drafts(job: Job, request: Request, status: int) -> Captured:
    """Write the capture, once the job has ended."""
    folder, most_bytes, rank = Path(request.folder), request.capture_bytes, request.capture_rank
    drafts = [read_draft(each) for each in sorted(folder.glob(f"*{DRAFT_SUFFIX}"))]
    # A job may have other processes that run a few ops, such as the parent of its ranks.
    draft = max(drafts, key=lambda d: (d.wanted, d.next_step or 0, len(d.ops)), default=None)
    if problem := _failure(folder) or _why_none(draft, job, rank, status):
        return Captured(status=status, problem=problem)
    assert draft is not None
    command = without_secrets(job.command)
    room = most_bytes - _FOR_THE_MANIFEST - len(_json(command)) - 2 * len(command)
    if (index := index_of(draft, folder / captures.TENSORS, room)) is None:
        return Captured(status=status, problem=_why_no_op(draft))
    text = msgspec.json.encode(index) + b"\n"
    manifest = Manifest(
        kind=captures.KIND,
        format=captures.FORMAT,
        command=command,
        step=job.start,
        rank=draft.rank,
        torch=draft.torch,
        index=digest_of([text]),
    )
    _write(folder / captures.INDEX, text)
    _write(folder / captures.MANIFEST, _json(manifest))
    took_the_step = (draft.next_step or 0) > job.start
    cut_short = not took_the_step and status != 0
    return Captured(
        status=status,
        index=index,
        rank=draft.rank,
        size=len(text) + len(_json(manifest)) + sum(index.files.values()),
        took_the_step=took_the_step,
        problem=f"The job exited with status {status} before step {job.start} was over, so the "
        "capture holds only the ops up to there." * cut_short,
    )


@contextmanager
def _private(folder: Path) -> Iterator[None]:
    """Only the owner may enter the folder. Afterwards it holds a whole capture, or nothing."""
    try:
        mode = stat.S_IMODE(folder.stat().st_mode) if folder.exists() else None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise InvalidRequestError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    except OSError as error:
        (folder / captures.MANIFEST).unlink(missing_ok=True)
        raise UnavailableError(f"cannot write to {folder}: {error.strerror}") from None
    finally:
        is_whole = (folder / captures.MANIFEST).exists()
        patterns = [f"*{DRAFT_SUFFIX}", f"*{FAILED_SUFFIX}"]
        for pattern in patterns if is_whole else [*patterns, captures.TENSORS, captures.INDEX]:
            for path in folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        if not is_whole:
            with suppress(OSError):
                folder.rmdir() if mode is None else folder.chmod(mode)


def _failure(folder: Path) -> str:
    for file in folder.glob(f"*{FAILED_SUFFIX}"):
        # On a full disk, the recorder cannot even write why.
        cause = file.read_text(errors="replace").strip() or "the disk may be full"
        last = cause.rpartition("\n")[2]
        return f"Capturing failed: {last if last.startswith('OSError') else cause}"
    return ""


def _why_none(draft: Draft | None, job: Job, rank: int | None, status: int) -> str:
    exited = f"The job exited with status {status}" if status else "The job ended"
    step, is_first = job.start, job.start == job.first_step
    if draft is None and is_first:
        return (
            f"{exited}, and no torch op was seen. The command must start a Python that imports "
            "torch, without -E, -I or -S."
        )
    if draft is None:
        hint = " A script with no optimiser has only one step: leave out --step." * (not status)
        return f"{exited} before step {step}, and no optimiser step was seen.{hint}"
    if not draft.wanted:
        return f"No process on this machine had rank {rank or 0}. Choose one with --rank."
    # What follows a job's last step, such as an evaluation, is no step.
    is_over = draft.next_step is not None and draft.next_step <= step
    if is_over and (draft.next_step != step or not (is_first or (status and draft.ops))):
        last = (draft.next_step or 0) - 1
        steps = count(last + 1 - job.first_step, "step")
        return f"{exited} after {steps}, before step {step}. Its last was --step {last}."
    return ""


def _why_no_op(draft: Draft) -> str:
    first = next(iter(draft.left_out.values()), None)
    if first is None and not draft.ops:
        return "The step ran no op that computes a tensor."
    why = f"{first['called']} {first['reason']}" if first else "none fits in --max-size"
    return f"Every op of the step was left out. For example, {why}."


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _write(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(data)
