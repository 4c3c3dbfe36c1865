"""`samebits trace`: runs a job again and again, to find where it differs and what cures that."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from samebits_daemon.alignment.origins import Entry
from samebits_daemon.model.comparisons import Comparison, Divergence, ScriptFix
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.flags.values import spell_flags
from samebits_daemon.recordings import folder as folders
from samebits_daemon.recordings.causes import Diagnosis
from samebits_daemon.recordings.comparison import Compared, compare, why_empty
from samebits_daemon.recordings.cures import ScriptCure, likely_cures, other_seeds
from samebits_daemon.recordings.launch import Job, OutOfTimeError, record

_MOST_ZOOMS = 3  # a race may first show in another step each time
Cures = Sequence[ScriptCure]


class Reruns:
    def __init__(self, job: Job, runs: int, scratch: Path, say: Callable[[str], None]) -> None:
        self._job, self._runs, self._scratch, self._say = job, runs, scratch, say
        # A file can be read again in each run. A pipe or a terminal cannot, so no run gets it.
        self._input_at = os.lseek(0, 0, os.SEEK_CUR) if _stdin_is_a_file() else None
        if self._input_at is None:
            self._job = replace(job, stdin=subprocess.DEVNULL)
        self._was_ended = False  # whether samebits ended the last run
        self._statuses: set[int | None] = set()  # those of the first runs

    def first(self, keep: Path | None) -> Compared:
        return self._compare(self._job, keep or self._scratch, announce=True)

    def _compare(self, job: Job, folder: Path, announce: bool = False) -> Compared:
        """Stops at the first run that differs from the first."""
        for number in range(1, self._runs + 1):
            if announce:
                self._say(f"run {number} of {self._runs}")
            if self._input_at is not None:
                os.lseek(0, self._input_at, os.SEEK_SET)
            path = folder / f"run-{number}"
            shutil.rmtree(path, ignore_errors=True)
            manifest = record(job, path)
            recording = folders.read(path, f"run {number}")
            self._was_ended = manifest.was_ended
            if announce:
                self._statuses.add(manifest.status)
            failed = not (manifest.was_ended or manifest.status in {0, *self._statuses})
            if why := why_empty(recording) or f"it exited with status {manifest.status}" * failed:
                return Compared(Comparison(names=("", ""), identical=None, message=why))
            if number == 1:
                first = recording
            elif not (found := compare(first, recording)).comparison.identical:
                break
        return found

    def _rerun(self, cures: Cures, stop: int | None) -> Compared:
        def code(*, settings: bool) -> str:
            chosen = (each for each in cures if each.is_setting == settings)
            return "\n".join(line for each in chosen for line in (*each.lines, each.stand_in))

        job = replace(
            self._job,
            stop=stop,
            end_job=stop is not None,
            once=code(settings=False),
            always=code(settings=True),
            environment={name: value for each in cures for name, value in each.environment.items()},
        )
        return self._compare(job, self._scratch)

    def search(self, found: Compared, seconds: float) -> Comparison:
        """Adds the fixes, and the causes behind the first. It can be interrupted."""
        quiet, job = subprocess.DEVNULL, self._job
        self._job = replace(job, stdout=quiet, stderr=quiet, deadline=time.monotonic() + seconds)
        self._end = job.stop if job.end_job else None
        self._result, self._applied = found.comparison, list[ScriptCure]()
        self._say(
            f"The runs differ. Running the job again to find a cure, for at most {seconds:,.0f} s. "
            "--no-fixes turns this off."
        )
        try:
            current: Compared | None = self._zoomed(found)
            self._result = (current or found).comparison
            while current and current.diagnosis:
                current = self._cure(current, current.diagnosis)
        except OutOfTimeError:
            self._note("The search for a cure ran out of time. Raise --budget, or use --steps.")
        except KeyboardInterrupt:
            self._note("The search for a cure was interrupted.")
        return self._result

    def _note(self, note: str) -> None:
        self._result = replace(self._result, notes=(*self._result.notes, note))

    def _zoomed(self, found: Compared) -> Compared | None:
        """If the runs part outside the window, records the ops of that step."""
        for _ in range(_MOST_ZOOMS):
            if found.diagnosis is None or found.diagnosis.divergence.cause:
                break
            step = found.diagnosis.divergence.step
            self._job = replace(self._job, start=max(step - 1, self._job.first_step))
            self._say(f"recording the ops of steps {self._job.start}:{step + 1}")
            found = self._rerun(self._applied, step + 1)
        return found if found.diagnosis and found.diagnosis.divergence.cause else None

    def _cure(self, current: Compared, diagnosis: Diagnosis) -> Compared | None:
        """Returns what the runs show once it is cured, or None if nothing cures it."""
        stop = current.shows_at + 1
        for cures, trial in self._helpful(diagnosis, stop):
            fix = _fix(cures, diagnosis, self._runs, stop - 1 if self._was_ended else None)
            before = self._result
            self._accept(_confirmed(diagnosis, cures), fix)
            if trial.comparison.identical and self._was_ended and stop != self._end:
                self._say("that helps; running to the end with it")
                trial = self._rerun([*self._applied, *cures], self._end)
                self._result = before
                if not _is_past(diagnosis, trial):  # the shorter runs agreed by chance
                    self._tried(cures, trial)
                    continue
                self._accept(
                    _confirmed(diagnosis, cures), replace(fix, runs=2 * self._runs, until_step=None)
                )
            self._applied += cures
            later = (*self._result.divergences, *trial.comparison.divergences)
            self._result = replace(
                self._result, divergences=later, cured=bool(trial.comparison.identical)
            )
            return trial
        self._accept(_refuted(diagnosis), None)
        return None

    def _helpful(self, diagnosis: Diagnosis, stop: int) -> Iterator[tuple[Cures, Compared]]:
        likely = [each for each in likely_cures(diagnosis) if each not in self._applied]
        others = [each for each in other_seeds(diagnosis) if each not in self._applied]
        for cure in likely:
            if trial := self._try([cure], diagnosis, stop):
                yield [cure], trial
        # If all the seeds together do not help, then none does. If they do, leave out all we can.
        needed = likely + others
        if others and (trial := self._try(needed, diagnosis, stop)):
            for cure in others:
                if alone := self._try([cure], diagnosis, stop):
                    yield [cure], alone
            for cure in reversed(list(needed)):
                rest = [each for each in needed if each is not cure]
                if rest[1:] and (shorter := self._try(rest, diagnosis, stop)):
                    needed, trial = rest, shorter
            yield needed, trial

    def _try(self, cures: Cures, diagnosis: Diagnosis, stop: int) -> Compared | None:
        self._say(f"trying {_spelled(cures)}, up to step {stop - 1}")
        trial = self._rerun([*self._applied, *cures], stop)
        if _is_past(diagnosis, trial):
            return trial
        self._tried(cures, trial)
        return None

    def _tried(self, cures: Cures, trial: Compared) -> None:
        failure = f" ({trial.comparison.message})" * (trial.comparison.identical is None)
        self._result = replace(self._result, tried=(*self._result.tried, _spelled(cures) + failure))

    def _accept(self, divergence: Divergence, fix: ScriptFix | None) -> None:
        result = self._result
        divergences = (*result.divergences[:-1], divergence)
        fixes = (*result.fixes, fix) if fix else result.fixes
        self._result = replace(
            result, message=divergences[0].message, divergences=divergences, fixes=fixes
        )


def _stdin_is_a_file() -> bool:
    return Path("/dev/stdin").exists() and stat.S_ISREG(os.fstat(0).st_mode)


def _spelled(cures: Cures) -> str:
    return spell_flags({name: value for each in cures for name, value in each.flags.items()})


def _is_past(diagnosis: Diagnosis, trial: Compared) -> bool:
    """Whether the trial's runs agree, or part only later and for another reason."""
    if trial.diagnosis is None:
        return bool(trial.comparison.identical)
    old, new = diagnosis.divergence.first_op, trial.diagnosis.divergence.first_op
    if old is None or new is None or trial.diagnosis.order[:3] < diagnosis.order[:3]:
        return False
    if diagnosis.entry is trial.diagnosis.entry is Entry.UNPAIRED:
        return False  # a random branch parts at another line each time
    return old.source != new.source or (diagnosis.entry, trial.diagnosis.entry) == (
        Entry.GENERATOR,
        Entry.OP,
    )


def _fix(cures: Cures, diagnosis: Diagnosis, runs: int, until_step: int | None) -> ScriptFix:
    where = f" at {', '.join(diagnosis.unseeded)}" if diagnosis.unseeded else ""
    return ScriptFix(
        flags={name: value for each in cures for name, value in each.flags.items()},
        runs=runs,
        lines=tuple(line for each in cures for line in each.lines),
        environment={name: value for each in cures for name, value in each.environment.items()},
        instruction=f"give a seed to the numpy generator{where}"
        * any(each.stand_in for each in cures),
        until_step=until_step,
    )


def _confirmed(diagnosis: Diagnosis, cures: Cures) -> Divergence:
    """A seed that cures it shows the cause, which the recordings alone may not."""
    found, cause = replace(diagnosis.divergence, advice="", suspects=()), cures[0].cause
    if diagnosis.plain is None or cause is None:
        return found
    if cause == found.cause == Cause.RANDOM_NUMBERS and cures == [next(likely_cures(diagnosis))]:
        return found  # its message names that generator already
    what = " and ".join(each.what for each in cures)
    return replace(found, cause=cause, message=f"{diagnosis.plain[1]}, because of {what}")


def _refuted(diagnosis: Diagnosis) -> Divergence:
    """No seed helps, so none is the cause."""
    found = diagnosis.divergence
    if diagnosis.plain is None:
        return replace(found, advice="") if found.advice.startswith("try") else found
    cause, message = diagnosis.plain
    advice = (
        "no seed helps. Look for the clock, os.urandom, a list of files, or a race outside torch"
    )
    return replace(found, cause=cause, message=message, advice=advice, suspects=())
