"""Compares two recordings, and lays a difference to the rank where it began."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from samebits_daemon.alignment.origins import Entry
from samebits_daemon.model.comparisons import Comparison
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.names import count, listed
from samebits_daemon.recordings.causes import Diagnosis, differing_settings
from samebits_daemon.recordings.folder import ProcessKey, Recording
from samebits_daemon.recordings.process_pair import (
    ProcessComparison,
    changed_files,
    compare_processes,
)

# Ops that may add in parallel on some device. Any other is expected to repeat its bits.
_MAY_RACE = re.compile(
    r"index|put|scatter|embedding|attention|conv|pool|upsample|sampler|pad|ctc|nll|bincount|histc"
    r"|cumsum|median|rnn|lstm|sparse|compiled"
)
_MOST_IGNORED = 3


class Compared(NamedTuple):
    comparison: Comparison
    diagnosis: Diagnosis | None = None
    shows_at: int = 0  # the step by whose end the difference is plain


def why_empty(recording: Recording) -> str:
    """Empty if it holds something to compare."""
    if recording.processes:
        return ""
    manifest = recording.manifests[0]
    start = f"No torch op was seen in {recording.name}."
    if recording.failures:
        return f"{start} The recorder failed: {recording.failures[0]}"
    if manifest.status:
        return f"{start} The command exited with status {manifest.status}."
    if not manifest.records_ops_of(manifest.first_step):
        return f"{start} It took no step of a torch optimiser, so it never reached the window."
    return (
        f"{start} The recorder follows Python 3.10 or newer on this machine, through PYTHONPATH. "
        "It cannot follow `python -I` or `-E`, a container, ssh, or ops in other threads."
    )


def compare(one: Recording, other: Recording) -> Compared:
    names = (one.name, other.name)
    if why := why_empty(one) or why_empty(other):
        return Compared(Comparison(names=names, identical=None, message=why))
    pairs = _process_pairs(one, other)
    if pairs and (why := _misnumbered(one, other, *pairs[0])):
        return Compared(Comparison(names=names, identical=None, message=why))
    results = [
        compare_processes((one.processes[a], other.processes[b]), names, max(a.rank, 0))
        for a, b in pairs
    ]
    first = (one.processes[pairs[0][0]], other.processes[pairs[0][1]]) if pairs else None
    notes = [note for each in (one, other) for note in _notes_on(each, len(pairs))]
    if first and (files := changed_files(*first)):
        notes.append(f"These files differ between the runs: {listed(files, 5)}.")
    commands = [shlex.join(each.manifests[0].command) for each in (one, other)]
    if commands[0] != commands[1]:
        notes.append(f"The commands differ: `{commands[0]}` and `{commands[1]}`.")
    found = Comparison(
        names=names,
        identical=False,
        message="",
        ops=sum(each.ops for each in results),
        steps=max((each.steps for each in results), default=0),
        ranks=len({each.rank for each in results}),
        differing_settings=differing_settings(first[0].settings, first[1].settings)
        if first
        else {},
        notes=tuple(notes),
    )
    if any(each.diagnosis for each in results):
        return _different(found, results)
    return Compared(_not_different(found, (one, other), results))


def _process_pairs(one: Recording, other: Recording) -> list[tuple[ProcessKey, ProcessKey]]:
    if len(one.processes) == len(other.processes) == 1:  # under `torchrun` or not
        return list(zip(one.processes, other.processes, strict=True))
    return [(key, key) for key in sorted(one.processes.keys() & other.processes.keys())]


def _misnumbered(one: Recording, other: Recording, *keys: ProcessKey) -> str:
    """Says so if a resumed run's first step is another step of the unbroken run."""
    sides = [(each.name, each.processes[key]) for each, key in zip((one, other), keys, strict=True)]
    sides.sort(key=lambda side: side[1].manifest.first_step)
    (name, whole), (resumed_name, resumed) = sides
    first = resumed.manifest.first_step
    if first == whole.manifest.first_step or first not in resumed.states.keys() & whole.states:
        return ""
    same = [n for n, state in whole.states.items() if state.digest == resumed.states[first].digest]
    if not same or first in same:
        return ""
    return (
        f"Step {first} of {resumed_name} gave the weights of step {same[0]} of {name}. A step "
        "that a GradScaler skips is not counted. If this is the right checkpoint, record "
        f"{resumed_name} again with --first-step {same[0]}."
    )


def _notes_on(recording: Recording, paired: int) -> Iterator[str]:
    name = recording.name
    for manifest in recording.manifests:
        if manifest.status is None:
            yield f"{name} has no end: its job is still running, or samebits was killed."
        elif manifest.status and not manifest.was_ended:
            yield f"The job of {name} exited with status {manifest.status}."
    if alone := len(recording.processes) - paired:
        yield f"{count(alone, 'process', 'processes')} of {name} had no match, and went unchecked."
    for failure in dict.fromkeys(recording.failures):
        yield f"The recorder failed in {name}, and recorded nothing after that: {failure}"


def _not_different(
    found: Comparison, recordings: Sequence[Recording], results: Sequence[ProcessComparison]
) -> Comparison:
    if not (found.ops or found.steps):
        both = "; ".join(f"{each.name} has {_steps_in(each)}" for each in recordings)
        why = f"The recordings share no step: {both}. A resumed run needs --first-step."
        return replace(found, identical=None, message=why)
    if any(each.failures for each in recordings):
        return replace(
            found, identical=None, message="No difference was found, but the recorder failed."
        )
    notes = [*found.notes, *dict.fromkeys(note for each in results[:1] for note in each.notes)]
    processes = [process for each in recordings for process in each.processes.values()]
    if unseen := sorted({name for each in processes for name in each.unseen_models}):
        why = f"{listed(unseen, 3)} ran in another thread, whose ops are not recorded."
        if not found.steps:
            advice = "Call the model from the main thread while you trace it."
            return replace(found, identical=None, message=f"{why} {advice}")
        notes.append(why)
    ignored = list(dict.fromkeys(op.source or op.name for each in results for op in each.ignored))
    if ignored:
        notes.append(
            f"Values differ at {listed(ignored, _MOST_IGNORED)}, but they reach no result."
        )
    held = [_steps_in(each) for each in recordings]
    if held[0] != held[1]:
        notes.append(f"{found.names[0]} has {held[0]}, and {found.names[1]} has {held[1]}.")
    if not found.ops and any(m.stop is None or m.start < m.stop for m in recordings[0].manifests):
        notes.append("No op was compared, only the parameters and gradients after each step.")
    is_cut = any(m.status != 0 and not m.was_ended for each in recordings for m in each.manifests)
    what = [count(found.ops, "op")] * bool(found.ops) + [count(found.steps, "step")] * bool(
        found.steps
    )
    ranks = f", on {found.ranks} ranks" if found.ranks > 1 else ""
    message = f"Identical{' as far as they go' * is_cut}: {' and '.join(what)} agree{ranks}."
    return replace(found, identical=True, message=message, notes=tuple(notes))


def _steps_in(recording: Recording) -> str:
    steps = [step for process in recording.processes.values() for step in process.states]
    return f"steps {min(steps)} to {max(steps)}" if steps else "no optimiser step"


def _different(found: Comparison, results: Sequence[ProcessComparison]) -> Compared:
    differing = [each for each in results if each.reaches_weights and each.diagnosis]
    differing = differing or [each for each in results if each.diagnosis]
    traced = [_where_it_began(each.diagnosis, results) for each in differing if each.diagnosis]
    diagnosis = min(traced, key=lambda each: each.order)
    divergence = diagnosis.divergence
    notes = list(divergence.notes)
    op = divergence.first_op
    if op and found.ranks > 1 and diagnosis.entry is not Entry.COLLECTIVE:
        ranks = {each.divergence.rank for each in traced if _is_same_place(each, diagnosis)}
        if len(ranks) == 1:
            notes.append(f"It began on rank {op.rank} alone.")
            if divergence.cause == Cause.RACE and not _MAY_RACE.search(op.name):
                divergence = replace(
                    divergence,
                    cause=Cause.ONE_RANK,
                    message=f"only rank {op.rank} differs, in an op that is not known to race; "
                    "its inputs were equal",
                    advice="if it is the same device each time, test it with `samebits run`",
                )
                notes.pop()
    if found.steps and not any(each.reaches_weights for each in results) and op:
        notes.append("The parameters and gradients agree after every step.")
    diagnosis = replace(diagnosis, divergence=replace(divergence, notes=tuple(notes)))
    own = next((each for each in differing if each.rank == divergence.rank), differing[0])
    jumps = [each.jump for each in (own, *differing) if each.jump]
    found = replace(
        found,
        message=divergence.message,
        divergences=(diagnosis.divergence,),
        jump=min(jumps, key=lambda jump: jump.op.step, default=None),
        curves=own.curves,
    )
    return Compared(found, diagnosis, max(own.shows_at, divergence.step))


def _is_same_place(one: Diagnosis, other: Diagnosis) -> bool:
    ours, theirs = one.divergence.first_op, other.divergence.first_op
    return bool(ours and theirs and (ours.step, ours.source) == (theirs.step, theirs.source))


def _where_it_began(diagnosis: Diagnosis, results: Sequence[ProcessComparison]) -> Diagnosis:
    """Follows a difference back through collectives, to a rank that sent other values."""
    seen = set()
    while (name := diagnosis.collective) and name not in seen:
        seen.add(name)
        senders = [each.sent[name] for each in results if name in each.sent]
        # A rank's comparison stops at its first difference, which may be before the collective.
        senders = senders or [
            each.diagnosis
            for each in results
            if each.diagnosis and each.diagnosis.order[:2] < diagnosis.order[:2]
        ]
        diagnosis = min(senders, key=lambda each: each.order, default=diagnosis)
    return diagnosis
