"""Runs a check of pairs, such as `variants`. Each pair is a form of a case and a plain form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from samebits.records import Status
from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Runs, Variant
from samebits_daemon.runner.case.prepared_case import NO_MODE, PreparedCase
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.errors import DEVICE_ERRORS, UnsupportedError
from samebits_daemon.torch_core.failures import classify
from samebits_daemon.torch_core.outputs import Tensors
from samebits_daemon.torch_core.packing import to_result

# How torch says that an op has no batching rule or forward derivative, or takes only one layout.
CANNOT = (RuntimeError, ValueError, AssertionError, UnsupportedError)


class Place(NamedTuple):
    """Which rows and positions of a larger call a smaller one computes."""

    row: int = 0
    rows: int = 1  # of the larger call; 1 if the smaller one has them all
    # The positions of its tokens, and for a call with a cache, also of all that it attends to.
    positions: tuple[tuple[int, ...], ...] = ()
    length: int = 0


@dataclass(frozen=True)
class Sides:
    """The least work that shows how two forms differ. Both return tensors of the same shapes."""

    part: Callable[[], Tensors]
    whole: Callable[[], Tensors]
    names: tuple[str, str]
    places: tuple[Place, ...] = ()  # one for each call in `part`, or one for them all
    blames_whole: bool = False  # which side's op is named, where the two run different ops


@dataclass(frozen=True)
class FormPair:
    """Two functions that should return the same named tensors, up to rounding."""

    name: str
    form: Callable[[], Tensors]
    plain: Callable[[], Tensors]
    promised: bool = False  # the user declared it, so failing to run it is an error and not a skip
    # For `explain`. It is given the name of the output that differs most.
    sides: Callable[[str], Sides] | None = None


def observe_pairs(
    pairs: Iterable[FormPair], prepared: PreparedCase, task: Observe, keep: SaveTensors
) -> Runs:
    traits = prepared.case.traits
    mode = Canonical(prepared.case.dtype) if traits and traits.not_unique else NO_MODE

    def run(function: Callable[[], Tensors]) -> str:
        with mode:
            tensors = function()
        return keep(to_result(tensors))

    run_plain = lru_cache(1)(run)  # consecutive pairs may have the same plain form
    variants, skipped = [], []
    by_run: list[list[bytes]] = [[] for _ in range(task.repeats)]
    for pair in pairs:
        try:
            results = [run(pair.form) for _ in by_run]
            plain = run_plain(pair.plain) if task.first else ""
        except CANNOT as error:
            status, reason = classify(error)
            if pair.promised or status is Status.REFUSED or isinstance(error, DEVICE_ERRORS):
                raise
            skipped.append((pair.name, reason[:160]))
            continue
        variants.append(Variant(name=pair.name, results=tuple(dict.fromkeys(results)), plain=plain))
        for of_run, result in zip(by_run, results, strict=True):
            of_run.append(result.encode())
    if not variants:
        raise UnsupportedError(f"no form can run: {skipped[0][1]}" if skipped else "it has no form")
    digests = tuple(dict.fromkeys(map(digest_of, by_run)))
    return Runs(
        count=task.repeats,
        digests=digests,
        differed_in_process=len(digests) > 1,
        variants=tuple(variants),
        skipped=tuple(skipped),
    )
