"""The `forward` and `backward` checks: the same call again and again, each time on fresh inputs."""

from collections.abc import Callable

from samebits_daemon.messages import Observe
from samebits_daemon.model.evidence import Runs
from samebits_daemon.runner.case.distinct_results import DistinctResults
from samebits_daemon.runner.case.prepared_case import PreparedCase
from samebits_daemon.tensors.blob_store import Bytes
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import Output, pack_result
from samebits_daemon.torch_core.canonical import Canonical
from samebits_daemon.torch_core.packing import to_result

SaveTensors = Callable[[list[Bytes]], str]


def observe(prepared: PreparedCase, task: Observe, keep: SaveTensors) -> Callable[[], Runs]:
    """Runs the case. Returns a function that hashes the results without using the device."""
    outputs = prepared.evaluate(task.check)
    distinct = DistinctResults(outputs)
    del outputs  # and their graph
    # Only two results are kept however many differ, so that repeats cost no memory or traffic.
    farthest: dict[str, Output] = {}
    reach = -1.0
    for _ in range(task.repeats - 1):
        if result := distinct.add(prepared.evaluate(task.check)):
            differences = distance(result, distinct.first)
            if (gap := max(each.max_abs / (each.scale or 1.0) for each in differences)) > reach:
                farthest, reach = result, gap
    others = distinct.close()

    canonical: list[Bytes] = []
    not_unique = prepared.case.traits and prepared.case.traits.not_unique
    if task.first and not_unique and not prepared.flags.get("compile"):
        parts = to_result(prepared.evaluate(task.check, mode=Canonical(task.case.dtype)))
        canonical = [b"".join(parts)]  # a copy, since the next case may overwrite it

    def runs() -> Runs:
        first = keep(pack_result(distinct.first))
        return Runs(
            count=task.repeats,
            digests=(first, *others),
            counts=tuple(distinct.counts) if others else (),
            kept=(first, keep(pack_result(farthest))) if farthest else (first,),
            differed_in_process=bool(others),
            canonical=keep(canonical) if canonical else "",
        )

    return runs
