"""Distances between stored results. They are stored too, so each pair is measured only once."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from samebits_daemon.model.evidence import (
    DISTANCE_METHOD,
    Distance,
    LocalError,
    LocalErrorSettings,
    Measured,
)
from samebits_daemon.store import Store
from samebits_daemon.tensors.blob_store import DamagedTensorError
from samebits_daemon.tensors.distance import distance
from samebits_daemon.tensors.local_errors import LocalErrors, local_errors
from samebits_daemon.tensors.results import Output, unpack_result

_UNSAVED_MOST = 5000


class Distances:
    """Caches distances. Any method that measures may raise DamagedTensorError."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[tuple[str, str], Measured] = {}
        self._stored: dict[tuple[str, str], Measured] = {}
        self._expected: set[str] = set()
        self._result = lru_cache(3)(lambda digest: unpack_result(store.tensors.view(digest)))
        self._measured = lru_cache(1024)(self._measure)
        self.local = lru_cache(1024)(self._local)
        self.found_damage = False

    def expect(self, results: Iterable[str]) -> None:
        """Prefetch, in one query, the stored distances of the results that are needed next."""
        self._expected = set(results)
        self._stored = self._store.measures.get_distances(list(self._expected))

    def between(self, result: str, other: str) -> Distance:
        return self._measured(result, other).distance

    def _measure(self, result: str, other: str) -> Measured:
        stored = (
            self._stored
            if result in self._expected
            else self._store.measures.get_distances([result])
        )
        if known := self._unsaved.get((result, other)) or stored.get((result, other)):
            return known
        measured = Measured(distance(*self._read(result, other)), DISTANCE_METHOD)
        self._note(result, other, measured)
        return measured

    def _local(
        self, result: str, other: str, local_settings: LocalErrorSettings
    ) -> dict[str, LocalError]:
        if (known := self._measured(result, other)).local_settings == local_settings:
            return known.local
        differing = {each.output for each in known.distance if each.differing}
        errors = self.local_errors(result, other, local_settings)
        local = {name: each.worst() for name, each in errors.items() if name in differing}
        self._note(result, other, replace(known, local_settings=local_settings, local=local))
        return local

    def local_errors(
        self, result: str, other: str, local_settings: LocalErrorSettings
    ) -> dict[str, LocalErrors]:
        ours, theirs, *floors = self._read(*filter(None, (result, other, local_settings.floors)))
        return local_errors(ours, theirs, floors[0] if floors else None, local_settings)

    def top_choices(self, result: str, other: str, output: str) -> tuple[int, int]:
        """The rows whose largest element is another one, and all rows that have a choice."""
        pair = [each[output] for each in self._read(result, other)]
        if not pair[0].shape or (width := pair[0].shape[-1]) < 2 or "complex" in pair[0].dtype:
            return 0, 0
        ours, theirs = (each.values().reshape(-1, width).argmax(1) for each in pair)
        return int((ours != theirs).sum()), len(ours)

    def _read(self, *digests: str) -> list[dict[str, Output]]:
        try:
            return list(map(self._result, digests))
        except DamagedTensorError:
            self.found_damage = True
            for digest in digests:  # find all the damaged ones now, and not one in each sweep
                self._store.tensors.is_whole(digest)
            raise

    def _note(self, result: str, other: str, measured: Measured) -> None:
        if len(self._unsaved) >= _UNSAVED_MOST:
            self.save()
        self._unsaved[result, other] = measured

    def save(self) -> None:
        self._store.measures.put_distances(self._unsaved)
        self._stored |= {pair: d for pair, d in self._unsaved.items() if pair[0] in self._expected}
        self._unsaved = {}
