"""Finds the tasks whose inputs are too large for a node, before any of them is sent there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from samebits.records import Check, Status
from samebits_daemon.dispatch.fleet import Node
from samebits_daemon.messages import Result, Tasks
from samebits_daemon.model.cases import NODE_HOLDS, too_large
from samebits_daemon.model.names import amount
from samebits_daemon.tensors.blob_store import BlobStore

AnyTask = TypeVar("AnyTask")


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
    tasks: Sequence[AnyTask],
    refused: Mapping[int, Result],
    others: Iterable[list[tuple[AnyTask, Result]]],
) -> Iterator[list[tuple[AnyTask, Result]]]:
    """Put the refused tasks in their places among the batches of the others."""
    place = 0

    def due() -> Iterator[tuple[AnyTask, Result]]:
        nonlocal place
        while place in refused:
            yield tasks[place], refused[place]
            place += 1

    if first := list(due()):
        yield first
    for batch in others:
        merged = []
        for answered in batch:
            place += 1
            merged += [answered, *due()]
        yield merged
