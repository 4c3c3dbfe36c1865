"""Compares one process of a recording with the same process of another."""

import math
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from samebits_daemon.alignment.first_difference import first_difference
from samebits_daemon.alignment.origins import Entry, Origin, side_and_op
from samebits_daemon.alignment.pairing import NONE, Pairing, pair
from samebits_daemon.alignment.sizes import Sizes
from samebits_daemon.model.comparisons import Curves, Divergence, Jump, ScriptOp
from samebits_daemon.model.flags.cures import Cause
from samebits_daemon.model.names import count
from samebits_daemon.model.traces import RESULTS
from samebits_daemon.recordings.causes import Diagnoser, Diagnosis
from samebits_daemon.recordings.folder import Process, State
from samebits_daemon.recordings.generators import NAMES, python_generators

_MOST_POINTS = 1500
_COMPUTED = (Entry.OP, Entry.LAYOUT, Entry.UNPAIRED, Entry.COLLECTIVE)  # may be only rounding


@dataclass
class ProcessComparison:
    rank: int
    ops: int = 0
    steps: int = 0
    diagnosis: Diagnosis | None = None
    reaches_weights: bool = False
    shows_at: int = 0  # the step by whose end the difference is plain
    sent: dict[str, Diagnosis] = field(default_factory=dict)  # by collective
    ignored: list[ScriptOp] = field(default_factory=list)
    jump: Jump | None = None
    curves: Curves = field(default_factory=Curves)
    notes: list[str] = field(default_factory=list)


def changed_files(one: Process, other: Process) -> list[str]:
    """The names of those that both ran, and whose text differs. Their folders may differ."""
    ours, theirs = ({(PurePath(f).name, crc) for f, crc in p.sources.items()} for p in (one, other))
    return sorted({name for name, _ in ours - theirs} & {name for name, _ in theirs - ours})


def compare_processes(
    processes: tuple[Process, Process], names: tuple[str, str], rank: int
) -> ProcessComparison:
    one, other = processes
    launches = {
        (p.manifest.command, p.manifest.first_step, p.settings.get("torch")) for p in processes
    }
    same_code = len(launches) == 1 and not changed_files(one, other)
    shared = sorted(one.states.keys() & other.states.keys())
    parted = next((s for s in shared if one.states[s].digest != other.states[s].digest), None)
    pairing = _paired(processes, same_code)
    diagnoser = Diagnoser(pairing, processes, names, rank)
    found = ProcessComparison(rank, int(pairing.paired.sum()), len(shared))
    has_ops = parted is not None and all(p.manifest.records_ops_of(parted) for p in processes)
    start = max(each.manifest.start for each in processes)
    origin = None
    if parted is None or parted >= start:
        last = max(shared, default=0) + 1
        at_exit = parted is None and _differ_at_exit(processes, same_code)
        parting = first_difference(
            pairing,
            results_differ=has_ops or at_exit,
            same_code=same_code,
            since_step=last * at_exit,
        )
        if at_exit and parting.origin:
            parting.origin = _written_by(pairing, parting.origin)
        found.ignored = [diagnoser.op(each.row) for each in parting.ignored]
        diagnosed = {
            each: diagnoser.diagnose(each)
            for each in list(dict.fromkeys(parting.sent.values()))[:16]
        }
        found.sent = {
            name: diagnosed[each] for name, each in parting.sent.items() if each in diagnosed
        }
        if origin := parting.origin:
            found.diagnosis = diagnoser.diagnose(origin, parting.through_python)
            found.shows_at = diagnoser.op(parting.shows_at).step
    found.reaches_weights = parted is not None
    if found.diagnosis is None:
        found.diagnosis = _without_an_op(processes, names, rank, parted, same_code)
        found.shows_at = found.diagnosis.divergence.step if found.diagnosis else 0
    if found.diagnosis:
        steps = tuple((s, _distance(one.states[s], other.states[s])) for s in shared)
        found.curves = Curves(rank=rank, steps=steps)
        _add_sizes(found, pairing, diagnoser, origin)
    else:
        found.notes += _unpaired_ops(pairing, diagnoser, names)
        ends = (len(pairing.tables[0].ops), len(pairing.tables[1].ops))
        found.notes += [
            f"The job drew other numbers from {NAMES[each.generator]}. No recorded tensor shows "
            "it, but what else the job computes may differ."
            for each in python_generators(pairing, ends, ends)
        ]
    return found


def _differ_at_exit(processes: tuple[Process, Process], same_code: bool) -> bool:
    """Whether the weights may differ after the last step, as when a script then prunes them."""
    one, other = processes
    if one.is_cut or other.is_cut or max(one.states, default=0) != max(other.states, default=0):
        return False
    if one.final and other.final:
        return one.final.digest != other.final.digest
    return same_code and one.final != other.final


def _written_by(pairing: Pairing, origin: Origin) -> Origin:
    """Equal values may go to other places. No op's output shows that, but only the weights do."""
    side, op = side_and_op(pairing, origin.row)
    if pairing.tables[side].name(op) != RESULTS or not pairing.paired[origin.row]:
        return origin
    ours, theirs = (
        table.inputs[table.inputs_of(int(ops[origin.row]))]
        for table, ops in zip(pairing.tables, pairing.ops, strict=True)
    )
    differ, rows = ours["digest"] != theirs["digest"], []
    for table, ops, inputs in zip(pairing.tables, pairing.ops, (ours, theirs), strict=True):
        writers = [table.op_of(each) for each in inputs["writer"][differ].tolist() if each >= 0]
        late = [each for each in writers if table.step(each) == max(table.steps)]
        rows.append(np.flatnonzero(np.isin(ops, late)).tolist())
    row = min(rows[0] + rows[1], default=origin.row)
    if not pairing.paired[row]:
        return Origin(row, Entry.UNPAIRED)
    is_same_tensor = rows[0] == rows[1] and differ.sum() == len(rows[0])  # but another index
    return Origin(row, Entry.ARGUMENT if is_same_tensor else Entry.OTHER_TENSOR)


def _paired(processes: tuple[Process, Process], same_code: bool) -> Pairing:
    one, other = (each.table() for each in processes)
    steps, cut = [], set()
    first = max(each.manifest.first_step for each in processes)
    for step in sorted(one.steps.keys() | other.steps.keys()):
        lasts = [max(each.states, default=each.manifest.first_step - 1) + 1 for each in processes]
        if step < first or step > min(lasts):
            continue
        if not all(each.manifest.records_ops_of(step) for each in processes):
            continue
        ends = [each for each, last in zip(processes, lasts, strict=True) if step == last]
        if any(each.is_cut for each in ends):
            cut.add(step)
        elif len(ends) == 1 and not same_code:
            continue  # a shorter run is saving or evaluating, while the other takes a step
        steps.append(step)
    return pair(one, other, steps, cut)


def _without_an_op(
    processes: tuple[Process, Process],
    names: tuple[str, str],
    rank: int,
    parted: int | None,
    same_code: bool,
) -> Diagnosis | None:
    if parted is not None:
        why = "the parameters or gradients differ after this step, whose ops were not recorded"
        start = max(parted - 1, *(each.manifest.first_step for each in processes))
        advice = f"record both runs again with --steps {start}:{parted + 1}"
        return Diagnosis(
            Divergence(step=parted, rank=rank, message=why, advice=advice), order=(parted,)
        )
    counts = [len(each.states) for each in processes]
    whole = not any(each.is_cut or each.manifest.was_ended for each in processes)
    if same_code and whole and counts[0] != counts[1]:
        step = processes[0].manifest.first_step + min(counts)
        why = f"{names[0]} took {count(counts[0], 'step')}, and {names[1]} took {counts[1]:,}"
        found = Divergence(step=step, rank=rank, cause=Cause.CONTROL_FLOW, message=why)
        return Diagnosis(found, order=(step,))
    return None


def _distance(one: State, other: State) -> float:
    gaps = [a - b for a, b in zip(one.sketch, other.sketch, strict=False)]
    size = math.hypot(*gaps) / math.sqrt(len(gaps) or 1) / (max(one.norm, other.norm) or 1)
    return size if math.isfinite(size) else 0.0


def _add_sizes(
    found: ProcessComparison, pairing: Pairing, diagnoser: Diagnoser, origin: Origin | None
) -> None:
    if not len(pairing.certain) or found.diagnosis is None:
        return
    sizes = Sizes(pairing)
    by_row = np.nan_to_num(sizes.by_row, posinf=0)
    marks = []
    divergence = found.diagnosis.divergence
    if origin and divergence.first_op == diagnoser.op(origin.row):
        marks.append((origin.row, "first difference"))
        if size := float(by_row[origin.row]):
            divergence = replace(divergence, relative_difference=size)
            found.diagnosis = replace(found.diagnosis, divergence=divergence)
    # Once another batch or other random numbers have come in, nothing is within rounding.
    if found.diagnosis.entry in (None, *_COMPUTED) and (jump := sizes.first_jump()):
        op = diagnoser.op(jump.row)
        found.jump = Jump(op=op, relative_difference=jump.size, of_inputs=jump.size_before)
        marks.append((jump.row, "jump"))
    points = []
    for rows in np.array_split(np.arange(len(by_row)), min(len(by_row), _MOST_POINTS)):
        op = diagnoser.op(row := int(rows[by_row[rows].argmax()]))
        described = " ".join(filter(None, (op.name, op.module, op.source)))
        points.append((row, op.step, float(by_row[row]), described))
    found.curves = replace(found.curves, ops=tuple(points), marks=tuple(marks))


def _unpaired_ops(pairing: Pairing, diagnoser: Diagnoser, names: tuple[str, str]) -> list[str]:
    notes = []
    for side, name in enumerate(names):
        if len(rows := np.flatnonzero(pairing.ops[1 - side] == NONE)):
            op = diagnoser.op(int(rows[0]))
            notes.append(
                f"Only {name} ran {count(len(rows), 'op')}, which changed no result. The first is "
                f"{op.name} at {op.source}, in step {op.step}."
            )
    return notes
