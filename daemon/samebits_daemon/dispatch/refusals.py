"""Finds the tasks whose inputs are too large for a node, before any of them is sent there."""

from collections.abc import Iterable, Iterator, Mapping

from samebits.records import Check, Status
from samebits_daemon.dispatch.answers import Answers
from samebits_daemon.dispatch.fleet import Node
from samebits_daemon.dispatch.routines import Pending
from samebits_daemon.messages import Batch, Result, Tasks
from samebits_daemon.model.cases import NODE_HOLDS, too_large
from samebits_daemon.model.names import amount
from samebits_daemon.tensors.blob_store import BlobStore


def refusals(
    node: Node, tensors: BlobStore, tasks: Tasks, memory_limit_gib: float | None
) -> dict[int, Result]:
    """Return a result for each such task, by its index."""
    if not tasks.large_cases:
        return {}
    room = node.room(memory_limit_gib)
    files = {digest: None for case in tasks.large_cases.values() for digest in case.files}
    lacking = {digest: tensors.size(digest) for digest in node.missing(list(files))}
    disk, found = room.free_disk, {}
    for index, case in tasks.large_cases.items():
        check = getattr(tasks[index], "check", Check.FORWARD)
        why = too_large(case.size, check, room.largest_case, NODE_HOLDS)
        needed = sum(lacking.get(digest, 0) for digest in case.files)
        if not why and needed and needed > disk:
            why = f"its inputs need {amount(needed)} in the node's temporary folder, which has "
            why += f"{amount(disk)} free"
        if why:
            found[index] = Result(Status.UNSUPPORTED, why)
        else:
            disk -= sum(lacking.pop(digest, 0) for digest in case.files)
    return found


def in_order(
    refused: Mapping[int, Result], others: Iterable[Answers | Pending]
) -> Iterator[Answers | Pending]:
    """Put the results of the refused tasks in their places among those of the others."""
    place = 0

    def due() -> Iterator[Result]:
        nonlocal place
        while place in refused:
            yield refused[place]
            place += 1

    if first := tuple(due()):
        yield Answers.of(Batch(first, {}, done=False))
    for step in others:
        if isinstance(step, Answers):
            merged = []
            for result in step.batch().results:
                place += 1
                merged += [result, *due()]
            step = Answers.of(Batch(tuple(merged), {}, done=False))
        yield step
