"""Waivers. They are applied as findings are read, so that they reach finished sweeps too."""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Finding, Kind, Waiver
from samebits_daemon.model.findings import covers
from samebits_daemon.store import schema
from samebits_daemon.store.db import paging
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database
from samebits_daemon.store.repositories.reported_findings import mark_waived
from samebits_daemon.store.schema import waivers

_LONGEST_REASON = 2000


def _read(connection: sa.Connection) -> list[Waiver]:
    found = [decode(record, Waiver) for record in connection.scalars(sa.select(waivers.c.record))]
    return sorted(found, key=lambda each: (each.created_at or each.expires_at, each.id))


def in_force(connection: sa.Connection) -> list[Waiver]:
    """Return the unexpired waivers, longest first: that one decides when a finding returns."""
    now = datetime.now(UTC)
    unexpired = (each for each in _read(connection) if each.expires_at > now)
    return sorted(unexpired, key=lambda each: each.expires_at, reverse=True)


def waived(finding: Finding, among: Sequence[Waiver]) -> Finding:
    """Apply the waivers. A waived finding is not new, but the stored one is when they end."""
    if waiver := next((each for each in among if covers(each, finding)), None):
        return replace(finding, waiver=waiver.id, new=False)
    return replace(finding, waiver="") if finding.waiver else finding


def _whole_id(connection: sa.Connection, start: str) -> str:
    """Expand a unique prefix to a finding's id, even if its sweeps have been deleted."""
    if not re.fullmatch("[0-9a-f]{1,16}", start):
        raise NotFoundError(f"there is no finding {start!r}: an id is 16 hex digits")
    ids: set[str] = set()
    for column in (schema.findings.c.id, schema.reported_findings.c.finding_id):
        begins = sa.select(column).where(column.between(start, start.ljust(16, "f")))
        ids.update(connection.scalars(begins.distinct().limit(2)))
    if not ids:
        raise NotFoundError(f"there is no finding {start!r}")
    if len(ids) > 1:
        raise NotFoundError(f"several findings begin with {start!r}: give more digits")
    return ids.pop()


def _validated(waiver: Waiver, now: datetime) -> Waiver:
    selectors = {
        "finding": waiver.findings,
        "kind": waiver.kinds,
        "workload": waiver.match,
        "config": waiver.configs,
        "device": waiver.devices,
    }
    if not any(selectors.values()):
        raise InvalidRequestError(
            "a waiver must say what it covers: a finding, a kind, a workload, a config or a device"
        )
    for name, values in selectors.items():
        if not all(value.strip() for value in values):
            raise InvalidRequestError(f"a waiver's {name} cannot be empty")
    if not waiver.reason:
        raise InvalidRequestError("a waiver needs a reason")
    if len(waiver.reason) > _LONGEST_REASON:
        raise InvalidRequestError(f"a waiver's reason has at most {_LONGEST_REASON:,} characters")
    if waiver.expires_at.tzinfo is None:
        raise InvalidRequestError("a waiver's expiry needs a time zone")
    if waiver.expires_at <= now:
        raise InvalidRequestError(f"the expiry {waiver.expires_at:%Y-%m-%d %H:%M %Z} is past")
    try:
        return replace(waiver, expires_at=waiver.expires_at.astimezone(UTC))
    except OverflowError:
        raise InvalidRequestError("a waiver's expiry must be before the year 10000") from None


@dataclass
class WaiverRepository:
    _database: Database

    def list_waivers(self) -> list[Waiver]:
        """Return all waivers, oldest first, including expired ones."""
        with self._database.reading() as connection:
            return _read(connection)

    def add_waiver(
        self,
        reason: str,
        expires_at: datetime,
        *,
        findings: Iterable[str] = (),
        kinds: Iterable[Kind | str] = (),
        match: Iterable[str] = (),
        configs: Iterable[str] = (),
        devices: Iterable[str] = (),
    ) -> Waiver:
        """A finding may be named by a unique prefix of its id."""
        now = datetime.now(UTC)
        asked = Waiver(
            id=secrets.token_hex(4),
            reason=reason.strip(),
            expires_at=expires_at,
            created_at=now,
            findings=tuple(paging.values(findings)),
            kinds=tuple(map(Kind, paging.values(kinds, Kind))),
            match=tuple(paging.values(match)),
            configs=tuple(paging.values(configs)),
            devices=tuple(paging.values(devices)),
        )
        waiver = _validated(asked, now)
        with self._database.writing() as connection:
            ids = (_whole_id(connection, start) for start in waiver.findings)
            waiver = replace(waiver, findings=tuple(dict.fromkeys(ids)))
            connection.execute(waivers.insert(), {"id": waiver.id, "record": encode(waiver)})
            mark_waived(connection, waiver)
        return waiver

    def remove_waiver(self, waiver_id: str) -> Waiver:
        """Remove the waiver with this id, or with this unique prefix."""
        with self._database.writing() as connection:
            found = [each for each in _read(connection) if each.id.startswith(waiver_id)]
            if not waiver_id or not found:
                raise NotFoundError(f"there is no waiver {waiver_id!r}")
            if found[1:]:
                raise NotFoundError(f"several waivers begin with {waiver_id!r}: give more digits")
            connection.execute(waivers.delete().where(waivers.c.id == found[0].id))
        return found[0]

    def with_waivers(self, findings: Iterable[Finding]) -> list[Finding]:
        """The same findings, each with the waiver that covers it now."""
        with self._database.reading() as connection:
            among = in_force(connection)
        return [waived(finding, among) for finding in findings]
