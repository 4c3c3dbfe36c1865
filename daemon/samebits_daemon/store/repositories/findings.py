"""Findings, listed worst first and otherwise in the order that they were made."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypedDict, Unpack

import sqlalchemy as sa

from samebits.errors import NotFoundError
from samebits.records import Check, Finding, Kind, Severity
from samebits_daemon.model.findings import covers, may_cover
from samebits_daemon.model.names import matches_any
from samebits_daemon.store import schema
from samebits_daemon.store.db import paging
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert
from samebits_daemon.store.repositories.sweeps import paged_sweep, sweep_key
from samebits_daemon.store.repositories.waivers import in_force, waived

_LISTING = "findings"
_WORST_FIRST = [severity.value for severity in sorted(Severity, key=lambda one: -one.rank)]
_table = schema.findings


class StoredFindingFilters(TypedDict, total=False):
    kinds: Iterable[Kind | str]
    severities: Iterable[Severity | str]
    checks: Iterable[Check | str]
    configs: Iterable[str]
    devices: Iterable[str]  # matches any of a finding's devices
    dtypes: Iterable[str]
    match: Iterable[str]  # globs on workload names


def _scan(
    connection: sa.Connection, sweep: int, filters: StoredFindingFilters, start: str, after: int
) -> Generator[tuple[int, Finding], None, None]:
    """Yield matching findings with their keys, starting after key `after` of severity `start`."""
    query = sa.select(_table.c.key, _table.c.workload, _table.c.record)
    query = query.where(_table.c.sweep_key == sweep).order_by(_table.c.key)
    for column, chosen in (
        (_table.c.kind, paging.values(filters.get("kinds", ()), Kind)),
        (_table.c.check_name, paging.values(filters.get("checks", ()), Check)),
        (_table.c.config, paging.values(filters.get("configs", ()))),
        (_table.c.dtype, paging.values(filters.get("dtypes", ()))),
    ):
        if chosen:
            query = query.where(column.in_(chosen))
    severities = paging.values(filters.get("severities", ()), Severity) or _WORST_FIRST
    devices = set(paging.values(filters.get("devices", ())))
    globs = paging.values(filters.get("match", ()))
    for severity in _WORST_FIRST[_WORST_FIRST.index(start) :]:
        if severity not in severities:
            continue
        unseen = _table.c.key > (after if severity == start else 0)
        with connection.execute(query.where(_table.c.severity == severity, unseen)) as rows:
            for key, workload, record in rows:
                if not globs or matches_any(workload, globs):
                    finding = decode(record, Finding)
                    if not devices or devices.intersection(finding.devices):
                        yield key, finding


@dataclass
class FindingRepository:
    _database: Database

    def put_findings(self, sweep_id: str, findings: Iterable[Finding]) -> None:
        """Add findings, replacing those of the same id."""
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            rows = {
                finding.id: {
                    "sweep_key": sweep,
                    "id": finding.id,
                    "severity": str(finding.severity),
                    "kind": str(finding.kind),
                    "check_name": str(finding.check),
                    "config": finding.config,
                    "dtype": finding.dtype,
                    "workload": finding.workload,
                    "is_new": finding.new,
                    "record": encode(finding),
                }
                for finding in findings
            }
            upsert(connection, _table, list(rows.values()), by=["id", "sweep_key"])

    def get_finding(self, finding_id: str, sweep_id: str = "") -> tuple[str, Finding]:
        """Return (sweep id, finding) for an id or a unique prefix.

        The default sweep is the newest.
        """
        if not re.fullmatch("[0-9a-f]{1,16}", finding_id):
            raise NotFoundError(f"there is no finding {finding_id!r}: an id is 16 hex digits")
        among: list[sa.ColumnElement[bool]] = [
            _table.c.id.between(finding_id, finding_id.ljust(16, "f"))
        ]
        with self._database.reading() as connection:
            if sweep_id:
                among.append(_table.c.sweep_key == sweep_key(connection, sweep_id))
            ids = connection.scalars(sa.select(_table.c.id).where(*among).distinct().limit(2)).all()
            if not ids:
                where = f" in sweep {sweep_id}" if sweep_id else ""
                raise NotFoundError(f"there is no finding {finding_id!r}{where}")
            if ids[1:]:
                raise NotFoundError(f"several findings begin with {finding_id!r}: give more digits")
            query = sa.select(schema.sweeps.c.id, _table.c.record).join(_table).where(*among)
            found = connection.execute(query.order_by(_table.c.sweep_key.desc()).limit(1)).one()
            return found.id, waived(decode(found.record, Finding), in_force(connection))

    def page_findings(
        self, sweep_id: str, size: int, token: str = "", **filters: Unpack[StoredFindingFilters]
    ) -> paging.Page[Finding]:
        paging.check_size(size)
        parts = (f"({'|'.join(_WORST_FIRST)})", paging.NUMBER)
        with self._database.reading() as connection:
            sweep, last = paged_sweep(connection, sweep_id, token, _LISTING, *parts)
            start, after = last or (_WORST_FIRST[0], "0")
            with closing(_scan(connection, sweep, filters, start, int(after))) as scan:
                found = list(islice(scan, size + 1))
            waivers = in_force(connection)
        following = ""
        if found[size:]:
            key, finding = found[size - 1]
            following = paging.make_token(_LISTING, sweep, finding.severity, key)
        return [waived(finding, waivers) for _, finding in found[:size]], following

    def list_findings(
        self, sweep_id: str, **filters: Unpack[StoredFindingFilters]
    ) -> Iterator[Finding]:
        return paging.follow(lambda token: self.page_findings(sweep_id, 2000, token, **filters))

    def stored_findings(self, sweep_id: str) -> list[Finding]:
        """Return all of the sweep's findings, with no waiver applied."""
        with self._database.reading() as connection:
            scan = _scan(connection, sweep_key(connection, sweep_id), {}, _WORST_FIRST[0], 0)
            return [finding for _, finding in scan]

    def count_new_findings(self, sweep_id: str) -> Counter[tuple[str, Kind, Severity]]:
        """Count the findings that are new and not waived, by config, kind and severity."""
        with self._database.reading() as connection:
            new = (_table.c.sweep_key == sweep_key(connection, sweep_id), _table.c.is_new)
            by = (_table.c.config, _table.c.kind, _table.c.severity, _table.c.workload)
            groups = connection.execute(sa.select(*by, sa.func.count()).where(*new).group_by(*by))
            waivers, doubtful = in_force(connection), set()
            counts: Counter[tuple[str, Kind, Severity]] = Counter()
            for config, kind, severity, workload, count in groups.all():
                counts[config, Kind(kind), Severity(severity)] += count
                if any(may_cover(each, Kind(kind), config, workload) for each in waivers):
                    doubtful.add(workload)
            for some in chunks(list(doubtful)):
                query = sa.select(_table.c.record).where(*new, _table.c.workload.in_(some))
                for found in (decode(record, Finding) for record in connection.scalars(query)):
                    if any(covers(each, found) for each in waivers):
                        counts[found.config, found.kind, found.severity] -= 1
        return +counts
