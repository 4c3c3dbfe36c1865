"""Helpers that wait for many nodes or runners at the same time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

_MOST = 256

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def parallel_map(action: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    pool = ThreadPoolExecutor(_MOST, "samebits-dispatch")
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for a slow one


def merged(sources: Sequence[Iterator[Item]]) -> Iterator[Item]:
    """Yield the items of all sources as they arrive. The first failure is raised at once."""
    if len(sources) == 1:
        yield from sources[0]
        return
    arrived: SimpleQueue[tuple[Item] | Future[None]] = SimpleQueue()

    def drain(source: Iterator[Item]) -> None:
        for item in source:
            arrived.put((item,))

    pool = ThreadPoolExecutor(_MOST, "samebits-dispatch")
    for source in sources:
        pool.submit(drain, source).add_done_callback(arrived.put)
    pool.shutdown(wait=False)
    for _ in sources:
        while isinstance(each := arrived.get(), tuple):
            yield each[0]
        each.result()
