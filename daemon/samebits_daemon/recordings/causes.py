"""Names the cause of a difference, from its origin and from what else the recordings hold."""

import re
from dataclasses import dataclass, replace

import numpy as np

from samebits_daemon.alignment.origins import FROM_OUTSIDE, Entry, Origin, side_and_op
from samebits_daemon.alignment.pairing import NONE, Pairing
from samebits_daemon.alignment.table import Table
from samebits_daemon.model import recordings as kinds
from samebits_daemon.model.comparisons import Divergence, ScriptOp
from samebits_daemon.model.flags.cures import Cause, cause_of_flag
from samebits_daemon.model.flags.values import FLAGS
from samebits_daemon.model.names import listed
from samebits_daemon.model.traces import BATCH, FROM_PYTHON, NO_WRITER, PRECISIONS, RESULTS, Event
from samebits_daemon.recordings import generators
from samebits_daemon.recordings.folder import Process

_SETTING_CAUSES = {
    "card": Cause.HARDWARE,
    "torch": Cause.TORCH_VERSION,
    "processor": Cause.HARDWARE,
    "world_size": Cause.COLLECTIVE_ORDER,
}
_HOST_SETTINGS = re.compile(r"processor|threads|aten_isa|flush_denormal|mkldnn.*|MKL.*|ONEDNN.*")
_SMALLEST_DATA = 17  # elements. A smaller tensor from Python is more likely a time or a factor.
_ADVICE = {
    Cause.RACE: "try torch.use_deterministic_algorithms(True)",
    Cause.AUTOTUNING: "try torch.backends.cudnn.benchmark = False",
    Cause.UNINITIALISED_MEMORY: "fill the tensor before it is read, or make it with torch.zeros",
    Cause.HASH_SEED: "sort the set, or set PYTHONHASHSEED=0",
    Cause.DATA: "check how the data is made and ordered: generators, sets and lists of files",
    Cause.COLLECTIVE_ORDER: "use the same ranks and topology, and set NCCL_ALGO and NCCL_PROTO",
}
_FROM_STATE = (Cause.OUTSIDE_TORCH, Cause.CONTROL_FLOW)
_RESTORE = "check that the checkpoint restores the optimiser, the scheduler, buffers and averages"
_SEEDS = {
    "torch": "torch.manual_seed(0)",
    "random": "random.seed(0)",
    "numpy.random": "numpy.random.seed(0)",
}


@dataclass(frozen=True)
class Diagnosis:
    """A divergence, with what is needed to choose between ranks and to search for a cure."""

    divergence: Divergence
    entry: Entry | None = None
    order: tuple[int, ...] = ()  # smaller for an earlier op, also on another rank
    collective: str = ""  # its name, if the entry is one
    likely: tuple[str, ...] = ()  # the seeds that may cure it, the likeliest first
    unseeded: tuple[str, ...] = ()  # the lines that made a numpy generator with no seed
    plain: tuple[str, str] | None = None  # the cause and message if no seed cures it
    on_a_card: bool = False
    has_numpy: bool = False


def differing_settings(one: dict[str, str], other: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Those that can change an op's bits."""
    on_cards = "card" in one and "card" in other
    return {
        name: (one.get(name, "none"), other.get(name, "none"))
        for name in {**_SETTING_CAUSES, **one, **other}
        if one.get(name) != other.get(name)
        and name != "hash_seed"
        and not (on_cards and _HOST_SETTINGS.fullmatch(name))
    }


class Diagnoser:
    def __init__(
        self,
        pairing: Pairing,
        processes: tuple[Process, Process],
        names: tuple[str, str],
        rank: int,
    ) -> None:
        self._pairing, self._processes, self._names, self._rank = pairing, processes, names, rank

    def op(self, row: int) -> ScriptOp:
        side, op = side_and_op(self._pairing, row)
        table = self._pairing.tables[side]
        site, name = table.site(op), table.name(op)
        return ScriptOp(
            name="optimizer.step" if name == RESULTS else name,
            position=int(table.ops["position"][op]),
            step=table.step(op),
            rank=self._rank,
            **site._replace(source=self._relative(site.source, side))._asdict(),
        )

    def _relative(self, source: str, side: int) -> str:
        return source.removeprefix(self._processes[side].manifest.directory.rstrip("/") + "/")

    def _ops_at(self, row: int) -> tuple[int, int]:
        """For each side, its op in this row, or else its next."""
        found = []
        for table, ops in zip(self._pairing.tables, self._pairing.ops, strict=True):
            later = ops[row:]
            found.append(
                int(later[(later != NONE).argmax()]) if later.max() != NONE else len(table.ops)
            )
        return found[0], found[1]

    def _settings(self, row: int) -> list[dict[str, str]]:
        found = []
        for table, op in zip(self._pairing.tables, self._ops_at(row), strict=True):
            events = table.events[kinds.SETTING]  # the first may come a few ops into the job
            found.append({e.name: e.value for e in events if e.op <= max(op, events[0].op)})
        return found

    def diagnose(self, origin: Origin, through_python: Origin | None = None) -> Diagnosis:
        if origin.entry in (*FROM_OUTSIDE, Entry.UNPAIRED):
            found = self._from_outside(origin)
            if through_python and found.divergence.cause != Cause.RANDOM_NUMBERS:
                later, found = self.op(origin.row), self.diagnose(through_python)
                note = (
                    f"It probably reached {later.name} at {later.source} through Python, as with "
                    "`item` or `tolist`, or through a DataLoader's seed."
                )
                return replace(found, divergence=replace(found.divergence, notes=(note,)))
        elif origin.entry is Entry.GENERATOR:
            found = self._generator(origin.row)
        elif origin.allocation:
            why = (
                f"it read memory from {self._relative(origin.allocation.source, 0)} that no op "
                "had filled. If a Triton or C++ kernel filled it, that kernel differs"
            )
            found = self._found(origin.row, Cause.UNINITIALISED_MEMORY, why)
        elif origin.entry is Entry.COLLECTIVE:
            why = (
                "every rank sent the same values in both runs, but they were added in another order"
            )
            found = self._found(origin.row, Cause.COLLECTIVE_ORDER, why)
        else:
            found = self._same_inputs(origin)
        side, op = side_and_op(self._pairing, origin.row)
        table = self._pairing.tables[side]
        earlier = [each for each in table.events[kinds.COLLECTIVE] if each.op <= op]
        is_collective = origin.entry is Entry.COLLECTIVE
        return replace(
            found,
            entry=origin.entry,
            order=(
                table.step(op),
                len(earlier),
                op - table.steps[table.step(op)].start,
                self._rank,
            ),
            collective=earlier[-1].name if is_collective else "",
            has_numpy=self._processes[0].identity.get("numpy") == "True",
            on_a_card="card" in self._settings(origin.row)[0],
        )

    def _found(self, row: int, cause: Cause, message: str, advice: str = "") -> Diagnosis:
        op = self.op(row)
        advice = advice or _ADVICE.get(cause, "")
        return Diagnosis(
            Divergence(
                step=op.step, rank=op.rank, first_op=op, cause=cause, message=message, advice=advice
            )
        )

    def _by_settings(self, row: int, what: str) -> Diagnosis | None:
        differing = differing_settings(*self._settings(row))
        differing.pop("world_size", None)
        if not differing:
            return None
        name = next(iter(differing))
        cause = _SETTING_CAUSES.get(name) or (
            cause_of_flag(name) if name in FLAGS else Cause.ENVIRONMENT
        )
        one, other = self._names
        each = "; ".join(
            f"{n} is {a} in {one} and {b} in {other}" for n, (a, b) in differing.items()
        )
        advice = "" if name in _SETTING_CAUSES else "give both runs the same settings"
        return self._found(row, cause, f"{what}, but {each}", advice)

    def _same_inputs(self, origin: Origin) -> Diagnosis:
        row = origin.row
        precisions = [
            [PRECISIONS[table.outputs["precision"][at]] for at in table.outputs_of(op)]
            for table, op in zip(self._pairing.tables, self._ops_at(row), strict=True)
        ]
        for ours, theirs in zip(*precisions, strict=True):
            if ours and theirs and ours != theirs:
                why = f"it gave {ours} in {self._names[0]}, and {theirs} in {self._names[1]}"
                return self._found(row, Cause.LOWER_PRECISION, why)
        if found := self._by_settings(row, "its inputs were equal"):
            return found
        if origin.entry is Entry.LAYOUT:
            why = "an input has another memory layout, so another kernel may have run"
            return self._found(row, Cause.LAYOUT, why)
        settings = self._settings(row)[0]
        if (
            "conv" in self.op(row).name
            and settings.get("cudnn_benchmark") == "true"
            and "card" in settings
        ):
            return self._found(
                row,
                Cause.AUTOTUNING,
                "its inputs were equal, but cuDNN chooses its kernel by timing",
            )
        if settings.get("threads") == "1" and "card" not in settings:
            why = (
                "its inputs were equal, and torch had one thread. Its kernel may read "
                "uninitialised memory, or start threads of its own"
            )
            return self._found(row, Cause.RACE, why)
        return self._found(row, Cause.RACE, "a race between threads; its inputs were equal")

    def _generator(self, row: int) -> Diagnosis:
        tables, (op, _) = self._pairing.tables, self._ops_at(row)
        cards = {settings.get("card") for settings in self._settings(row)}
        if len(cards) > 1:
            why = "it draws random numbers, and each kind of device has a generator of its own"
            return self._found(row, Cause.RANDOM_NUMBERS, why, "draw them on the CPU")
        is_own = tables[0].ops["generator"][op] % 2
        which = "the torch.Generator that it was given" if is_own else "torch's global generator"
        agreed = generators.last_agreed_draw(self._pairing, row)
        since = " from its first recorded draw"
        if agreed is not None:
            since = f". It last agreed in the draw at {self._where(0, agreed)}"
        advice = "seed that generator" if is_own else f"try {_SEEDS['torch']}"
        starts = [process.manifest for process in self._processes]
        if starts[0].first_step != starts[1].first_step:
            advice = "save the generator's state in the checkpoint, and restore it last"
        elif extra := generators.unpaired_draw(self._pairing, agreed, row):
            since = f", since only {self._names[extra[0]]} drew from it at {self._where(*extra)}"
            advice = "give that draw a generator of its own"
        elif agreed is not None:
            advice = "look for a call between the two draws that seeds it again"
        found = self._found(
            row, Cause.RANDOM_NUMBERS, f"{which} was in another state{since}", advice
        )
        # Any of these may have made the seed, if it was seeded.
        others = [
            each.generator
            for each in generators.python_generators(self._pairing, (0, 0), self._ops_at(row))
        ]
        return replace(found, likely=(*["torch"] * (not is_own and agreed is None), *others))

    def _where(self, side: int, op: int) -> str:
        table = self._pairing.tables[side]
        return f"{self._relative(table.site(op).source, side)} in step {table.step(op)}"

    def _from_outside(self, origin: Origin) -> Diagnosis:
        row, tables = origin.row, self._pairing.tables
        ops = since = self._ops_at(row)
        batches = [_batch_around(table, op) for table, op in zip(tables, ops, strict=True)]
        step = self.op(row).step
        if all(step in table.steps and step > min(table.steps) for table in tables):
            # Not in the first step, which also holds all that the script does before it trains.
            since = (tables[0].steps[step].start + 1, tables[1].steps[step].start + 1)
            since = (min(since[0], ops[0]), min(since[1], ops[1]))
        elif batches[0] and batches[1]:
            since = (int(batches[0].name), int(batches[1].name))
        if origin.entry is Entry.UNPAIRED:
            cause, why = self._other_ops(row)
            if found := self._by_settings(row, why):
                return found
        else:
            cause, why = self._other_values(origin, batches[0].value if batches[0] else "")
        states = generators.python_generators(self._pairing, since, ops)
        unseeded = [
            self._relative(e.name, 0) for e in tables[0].events[kinds.ENTROPY] if e.op <= ops[0]
        ]
        unseeded = list(dict.fromkeys(unseeded))
        hash_seeds = {settings.get("hash_seed") for settings in self._settings(row)}
        likely = [each.generator for each in states if each.was_just_used]
        likely += ["numpy entropy"] * bool(unseeded) + ["hash"] * (len(hash_seeds) > 1)
        likely += [each.generator for each in states if not each.was_just_used]
        found = self._found(row, cause, why)
        if states and states[0].was_just_used:
            name, until, _ = states[0]
            when = "from its first use" if until is None else f"since step {until}"
            said = f"{generators.NAMES[name]} was in another state {when}, and {why}"
            found = self._found(row, Cause.RANDOM_NUMBERS, said, f"try {_SEEDS[name]}")
        elif unseeded and cause is not Cause.KERNEL_CHOICE:
            said = f"numpy made a generator with no seed at {listed(unseeded)}, and {why}"
            found = self._found(row, Cause.RANDOM_NUMBERS, said, "give that generator a seed")
        elif cause in _FROM_STATE and (resumed := self._not_restored(origin, cause, why)):
            found = resumed
        elif "hash" in likely and origin.entry is Entry.OTHER_TENSOR:
            found = self._found(row, Cause.HASH_SEED, f"{why}; Python's hash seed may decide that")
        elif cause is not Cause.KERNEL_CHOICE:
            others = [generators.NAMES[each.generator] for each in states]
            others += ["Python's hash seed, which orders sets of strings"] * ("hash" in likely)
            found = replace(found, divergence=replace(found.divergence, suspects=tuple(others)))
        return replace(found, likely=tuple(likely), unseeded=tuple(unseeded), plain=(cause, why))

    def _not_restored(self, origin: Origin, cause: Cause, why: str) -> Diagnosis | None:
        """For a resumed run against an unbroken one, whose checkpoint may have left state out."""
        starts = [process.manifest.first_step for process in self._processes]
        row, resumed = origin.row, starts.index(max(starts))
        is_first = self.op(row).step == max(starts)
        if starts[0] == starts[1] or not (is_first or origin.entry is Entry.ARGUMENT):
            return None
        name = self._names[resumed]
        if origin.entry in (Entry.INPUT, Entry.OTHER_TENSOR):
            cause, why = Cause.OUTSIDE_TORCH, f"an input already differed when {name} resumed"
        elif self._pairing.ops[resumed][row] == NONE and not self._pairing.paired[:row].any():
            cause, why = Cause.OUTSIDE_TORCH, f"{name} resumed after this op, without its result"
        return self._found(row, cause, why, _RESTORE)

    def _other_ops(self, row: int) -> tuple[Cause, str]:
        pairing = self._pairing
        (side, op), gap = side_and_op(pairing, row), pairing.gap(row)
        ours, theirs = pairing.tables[side], pairing.tables[1 - side]
        instead = pairing.ops_in(gap, 1 - side)
        names = listed(list(dict.fromkeys(map(theirs.name, instead))), 4)
        if not instead:
            return Cause.CONTROL_FLOW, f"control flow parts: only {self._names[side]} ran this op"
        why = f"{self._names[side]} ran this op where {self._names[1 - side]} ran {names}"
        if any(theirs.site(each).code == ours.site(op).code for each in instead):
            return Cause.KERNEL_CHOICE, f"{why}, for the same line"
        return Cause.CONTROL_FLOW, f"control flow parts: {why}"

    def _other_values(self, origin: Origin, batch: str) -> tuple[Cause, str]:
        table, (op, _) = self._pairing.tables[0], self._ops_at(origin.row)
        name, rows = table.name(op), table.inputs_of(op)
        inputs = table.inputs[rows.start : rows.stop]
        if name == BATCH:
            return Cause.DATA, f"batch {batch} of this DataLoader came in different"
        if batch:
            return Cause.DATA, f"the data for batch {batch} of a DataLoader came in different"
        if origin.entry is Entry.ARGUMENT:
            return Cause.OUTSIDE_TORCH, "Python gave it another number or shape"
        if origin.entry is Entry.OTHER_TENSOR and name != FROM_PYTHON:
            return Cause.OUTSIDE_TORCH, "Python chose other tensors for it, or another order"
        if name == FROM_PYTHON:
            cause = Cause.DATA if inputs["elements"][0] >= _SMALLEST_DATA else Cause.OUTSIDE_TORCH
            return cause, "other values came in here from Python or numpy"
        if np.any(inputs["writer"] == NO_WRITER):
            manifests = [process.manifest for process in self._processes]
            if max(each.start - each.first_step for each in manifests) > 0:
                return Cause.OUTSIDE_TORCH, (
                    "an input differs that no recorded op wrote. It may be from before the window, "
                    "such as a buffer or an optimiser's state"
                )
            return Cause.DATA, (
                "an input differs that no op wrote. It came from a file, a thread or a process"
            )
        return Cause.OUTSIDE_TORCH, (
            "an input differs, though the op that wrote it agreed. Something outside torch's ops "
            "changed it, such as numpy or a Triton kernel, or Python chose another part of it"
        )


def _batch_around(table: Table, op: int) -> Event | None:
    """The event of the batch that this op is, or helps to make."""
    return next((e for e in table.events[kinds.BATCH_NUMBER] if int(e.name) <= op <= e.op), None)
