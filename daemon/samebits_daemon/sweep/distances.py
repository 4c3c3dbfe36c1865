"""Distances between stored results. Each pair of digests is measured once, ever."""

from collections.abc import Iterable
from functools import lru_cache

from samebits_daemon.model.evidence import Distance
from samebits_daemon.store import Store
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.results import unpack_result
from samebits_daemon.tensors.shelf import DamagedTensorError

_UNSAVED_MOST = 5000


class Distances:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[tuple[str, str], Distance] = {}
        self._stored: dict[tuple[str, str], Distance] = {}
        self._expected: set[str] = set()
        self._result = lru_cache(2)(lambda digest: unpack_result(store.tensors.get(digest)))
        self.between = lru_cache(1024)(self._between)
        self.met_damage = False

    def expect(self, results: Iterable[str]) -> None:
        """Read in one go what is stored about the results that will be asked about next."""
        self._expected = set(results)
        self._stored = self._store.get_distances(list(self._expected))

    def _between(self, result: str, other: str) -> Distance:
        """Raises DamagedTensorError."""
        stored = self._stored if result in self._expected else self._store.get_distances([result])
        known = self._unsaved.get((result, other)) or stored.get((result, other))
        if known is None:
            if len(self._unsaved) >= _UNSAVED_MOST:
                self.save()
            try:
                known = distance(self._result(result), self._result(other))
            except DamagedTensorError:
                self.met_damage = True
                # Set aside now, or each would cost a sweep of its own.
                self._store.tensors.is_whole(other)
                raise
            self._unsaved[result, other] = known
        return known

    def save(self) -> None:
        self._store.put_distances(self._unsaved)
        self._stored |= {pair: d for pair, d in self._unsaved.items() if pair[0] in self._expected}
        self._unsaved = {}
