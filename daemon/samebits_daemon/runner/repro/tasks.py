"""Answers the tasks of `messages.repro`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from samebits._files import write_files
from samebits_daemon.messages import Observe
from samebits_daemon.messages.repro import (
    Answer,
    CaseCut,
    CaseRepeated,
    CutCase,
    RepeatCase,
    ScriptWritten,
    Task,
    WriteScript,
)
from samebits_daemon.model.evidence import Runs
from samebits_daemon.model.flags.values import environment
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.runner.checks.by_name import observe
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.runner.repro.files import DEVICE_VARIABLE, SCRIPT, write
from samebits_daemon.runner.repro.smaller_inputs import cut_case
from samebits_daemon.tensors.blob_store import digest_of


def answer(task: Task, prepared: PreparedCase, keep: SaveTensors) -> Answer:
    if isinstance(task, CutCase):
        return CaseCut(cut_case(prepared, task.windows, keep))
    if isinstance(task, RepeatCase):
        return CaseRepeated(_repeated(task, prepared))
    files, notes = write(prepared, task.check, task.spec)
    status, last_output_line = _run(files, task, prepared)
    kept = {name: keep([data]) for name, data in files.items()}
    return ScriptWritten(kept, status, last_output_line, tuple(notes))


def _repeated(task: RepeatCase, prepared: PreparedCase) -> Runs:
    again = Observe(task.case, task.check, task.repeats, first=False)
    runs = observe(prepared, again, digest_of, task.variant)
    return runs() if callable(runs) else runs


def _run(
    files: Mapping[str, bytes], task: WriteScript, prepared: PreparedCase
) -> tuple[int | None, str]:
    """The script's exit status, and the last line that it printed."""
    # It must set the config's variables for itself.
    ours = environment(task.spec.flags)
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    variables[DEVICE_VARIABLE] = str(prepared.device)
    # Beside this runner's caches, which are cleared away even if it is killed.
    scratch = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).parent
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        write_files(Path(folder, "reproducer"), files)
        command = [sys.executable, str(Path("reproducer", SCRIPT))]
        try:
            done = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, timeout=task.seconds
            )
        except subprocess.TimeoutExpired:
            return None, ""
    said = done.stdout if done.returncode in (0, 1) else done.stderr
    return done.returncode, said.decode(errors="replace").strip().rpartition("\n")[2]
