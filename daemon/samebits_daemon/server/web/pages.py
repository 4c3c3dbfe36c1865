"""The daemon's HTML pages. They are rendered one at a time, and a few are cached."""

import gzip
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TypeVar

from samebits.records import Finding, Report, Severity, Sweep, Waiver
from samebits_daemon.report.columns import folded
from samebits_daemon.report.commands import command
from samebits_daemon.report.grid import Grid, fill
from samebits_daemon.report.page.index import index_page
from samebits_daemon.report.page.sweep import sweep_page
from samebits_daemon.report.verdicts import Verdict, listed_verdict
from samebits_daemon.store import Store

T = TypeVar("T")

MOST_OBSERVATIONS = 3_000_000
MOST_FINDINGS = 200_000  # these are held in memory while a page is made
_KEPT_BYTES = 32 << 20
_SWEEPS_IN_THE_INDEX = 50
_WAIT_SECONDS = 60.0
_UNFINISHED_SECONDS = 15  # how old the page of a running sweep may be


@dataclass
class NoPageError(Exception):
    status: HTTPStatus
    reason: str


def packed(page: str) -> bytes:
    return gzip.compress(page.encode(), compresslevel=3, mtime=0)


class Pages:
    """Returns gzipped pages. Raises NoPageError, and the store's errors."""

    def __init__(self, store: Store) -> None:
        self.server = "HOST:PORT"  # the gRPC address, for the commands that a page suggests
        self._store = store
        self._making = threading.Lock()
        self._kept: OrderedDict[Hashable, bytes] = OrderedDict()  # the oldest first
        self._verdicts: Mapping[Hashable, Verdict] = {}  # those of the last index
        self._scrapes = 0
        self._scraped = threading.Condition()

    def index(self, token: str) -> bytes:
        sweeps, older = self._store.sweeps.page_sweeps(_SWEEPS_IN_THE_INDEX, token)
        waivers, known = self._waivers(), self._verdicts
        keys: dict[Hashable, Sweep] = {
            (sweep.id, sweep.revision, sweep.state, waivers): sweep for sweep in sweeps
        }
        self._verdicts = verdicts = {
            key: known.get(key) or listed_verdict(sweep, self._findings, has_waivers=bool(waivers))
            for key, sweep in keys.items()
        }
        return packed(index_page(list(verdicts.values()), older))

    def sweep(self, sweep_id: str) -> bytes:
        sweep = self._store.sweeps.get_sweep(sweep_id)
        key = self._key(sweep)
        if (page := self._kept.get(key)) is not None:
            return page
        if not self._making.acquire(timeout=_WAIT_SECONDS):
            reason = "Other pages are being made. Try again shortly."
            raise NoPageError(HTTPStatus.SERVICE_UNAVAILABLE, reason)
        try:
            if (page := self._kept.get(key)) is None:
                page = self._kept[key] = packed(self._make(sweep))
                while len(self._kept) > 1 and sum(map(len, self._kept.values())) > _KEPT_BYTES:
                    self._kept.popitem(last=False)
            return page
        finally:
            self._making.release()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause page rendering inside this block, since it would hog the GIL."""
        with self._scraped:
            self._scrapes += 1
        try:
            yield
        finally:
            with self._scraped:
                self._scrapes -= 1
                self._scraped.notify_all()

    def _pausing_for_scrapes(self, items: Iterable[T]) -> Iterator[T]:
        for number, item in enumerate(items):
            if self._scrapes and not number % 500:
                with self._scraped:
                    self._scraped.wait_for(lambda: not self._scrapes, timeout=1)
            yield item

    def _key(self, sweep: Sweep) -> Hashable:
        """Return the page's cache key. A finished sweep's page changes only with the waivers."""
        if not sweep.state.finished:
            return sweep.id, sweep.state, time.monotonic() // _UNFINISHED_SECONDS
        return sweep.id, sweep.revision, self._waivers(), self.server

    def _waivers(self) -> frozenset[Waiver]:
        now = datetime.now(UTC)
        return frozenset(one for one in self._store.waivers.list_waivers() if one.expires_at > now)

    def _findings(self, sweep_id: str, severities: Iterable[Severity] = ()) -> Iterator[Finding]:
        found = self._store.findings.list_findings(sweep_id, severities=severities)
        return self._pausing_for_scrapes(found)

    def _make(self, sweep: Sweep) -> str:
        found = sum(some.count for config in sweep.configs for some in config.findings)
        if sweep.coverage.planned > MOST_OBSERVATIONS or found > MOST_FINDINGS:
            instead = command("show", sweep.id, "--html", "report.html", server=self.server)
            reason = f"This sweep is too large for the daemon to draw. Run: {instead}"
            raise NoPageError(HTTPStatus.UNPROCESSABLE_ENTITY, reason)
        # `get_report` would load every gap, and a cancelled sweep is mostly gaps.
        report = Report(
            sweep=sweep,
            devices=tuple(self._store.sweeps.list_devices(sweep.id)),
            findings=tuple(self._findings(sweep.id)),
            diff=self._store.baselines.get_diff(sweep.id),
            waivers=tuple(self._store.waivers.list_waivers()),
        )
        grid = Grid(report, folded(report))
        fill(
            [grid], self._pausing_for_scrapes(self._store.observations.list_observations(sweep.id))
        )
        return sweep_page(grid, server=self.server, home="../")
