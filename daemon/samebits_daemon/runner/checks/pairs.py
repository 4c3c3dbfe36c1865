"""What `transforms` and `variants` share: forms that are each compared with a plain one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from samebits.records import Status
from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Runs, Variant
from samebits_daemon.runner.case.prepared_case import NO_MODE, PreparedCase
from samebits_daemon.runner.checks.repeats import SaveTensors
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.failures import DEVICE_ERRORS, UnsupportedError, classify
from samebits_daemon.torch_core.outputs import Tensors, to_result

# How torch says that an op has no batching rule or forward derivative, or takes only one layout.
CANNOT = (RuntimeError, ValueError, AssertionError, UnsupportedError)


@dataclass(frozen=True)
class FormPair:
    name: str
    form: Callable[[], Tensors]
    plain: Callable[[], Tensors]
    promised: bool = False  # by the user, so that a failure to run it is an error


def observe_pairs(
    pairs: Callable[[PreparedCase], Iterable[FormPair]],
    prepared: PreparedCase,
    task: Observe,
    keep: SaveTensors,
) -> Runs:
    traits = prepared.case.traits
    mode = Canonical(prepared.case.dtype) if traits and traits.not_unique else NO_MODE

    def run(function: Callable[[], Tensors]) -> str:
        with mode:
            tensors = function()
        return keep(to_result(tensors))

    variants, skipped = [], []
    by_run: list[list[bytes]] = [[] for _ in range(task.repeats)]
    for pair in pairs(prepared):
        try:
            results = [run(pair.form) for _ in by_run]
            plain = run(pair.plain) if task.first else ""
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
