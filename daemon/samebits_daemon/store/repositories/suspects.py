"""The open suspects, and the earlier results that help to decide about new ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from samebits.records import Check, Device, Finding, Status, Suspect, Sweep
from samebits_daemon.model.cases import Case
from samebits_daemon.model.findings import RACES
from samebits_daemon.model.suspects import EarlierResult, SuspectFinding, SuspectRecord
from samebits_daemon.store import schema
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert
from samebits_daemon.store.repositories.blocks import read_blocks, read_lanes, read_outcomes
from samebits_daemon.store.repositories.cases import case_keys
from samebits_daemon.store.repositories.sweeps import sweep_key
from samebits_daemon.store.repositories.waivers import in_force, waived
from samebits_daemon.store.schema import findings, outcomes, suspects, sweep_cases

_REMEMBERED = 20  # how many of a case's newest finished sweeps are read

# A case's key, and a check, device, config and digest.
_Seen = tuple[int, Check, str, str, str]


def _open_records(connection: sa.Connection) -> list[SuspectRecord]:
    found = [
        decode(each, SuspectRecord) for each in connection.scalars(sa.select(suspects.c.record))
    ]
    return sorted(found, key=lambda a: (a.suspect.device, a.suspect.since, a.suspect.finding.id))


def _races(connection: sa.Connection, sweep: int, cases: dict[int, Case]) -> Iterator[_Seen]:
    """Read races from the findings, which exclude suspects and include what reruns showed."""
    keys = {(c.suite, c.workload, c.sample, c.dtype): key for key, c in cases.items()}
    query = sa.select(findings.c.record).where(
        findings.c.sweep_key == sweep,
        findings.c.kind.in_(RACES),
        findings.c.workload.in_({case.workload for case in cases.values()}),
    )
    for record in connection.scalars(query).all():
        one = decode(record, Finding)
        if (key := keys.get((one.suite, one.workload, one.sample, one.dtype))) is not None:
            yield key, one.check, one.devices[0], one.config, ""


def _results(connection: sa.Connection, sweep: int, cases: dict[int, Case]) -> Iterator[_Seen]:
    ok = outcomes.c.case_key.in_(cases), outcomes.c.status == Status.OK.value
    steady = {
        number: each
        for number, each in read_outcomes(connection, sweep, *ok).items()
        if len(each.runs.digests) == 1
    }
    own_lanes = read_lanes(connection, sweep) if steady else {}
    for block in read_blocks(connection, list(own_lanes)):
        for key, number in zip(block.case_keys, block.numbers, strict=True):
            if one := steady.get(number):
                yield key, one.check, *own_lanes[block.lane], one.runs.digests[0]


def _earlier_results(
    connection: sa.Connection, cases: Sequence[Case], races: bool
) -> Iterator[tuple[str, EarlierResult]]:
    keys = case_keys(connection, [case.id for case in cases])
    by_key = {keys[case.id]: case for case in cases if case.id in keys}
    theirs = sa.select(sweep_cases).where(sweep_cases.c.case_key.in_(by_key))
    sweeps, devices = schema.sweeps, schema.devices
    recent = sa.select(sweeps.c.key, sweeps.c.record).where(
        sweeps.c.key.in_(theirs.with_only_columns(sweep_cases.c.sweep_key)),
        sweeps.c.finished_at.is_not(None),
    )
    recent = recent.order_by(sweeps.c.key.desc()).limit(_REMEMBERED)
    for sweep, record in connection.execute(recent).all():
        flags = {config.name: config.flags for config in decode(record, Sweep).configs}
        swept = connection.scalars(sa.select(devices.c.record).where(devices.c.sweep_key == sweep))
        groups = {one.id: one.peer_group for one in (decode(each, Device) for each in swept)}
        own = connection.execute(theirs.where(sweep_cases.c.sweep_key == sweep)).all()
        ran = {row.case_key: by_key[row.case_key] for row in own}
        read = _races if races else _results
        for key, check, device, config, digest in read(connection, sweep, ran):
            group = groups[device]
            yield (
                ran[key].id,
                EarlierResult(
                    check=check, device=device, peer_group=group, flags=flags[config], digest=digest
                ),
            )


@dataclass
class SuspectRepository:
    _database: Database

    def list_suspects(self) -> list[Suspect]:
        """Return the suspects by device, and for each device the oldest first."""
        with self._database.reading() as connection:
            stored, waivers = (
                [each.suspect for each in _open_records(connection)],
                in_force(connection),
            )
        return [replace(each, finding=waived(each.finding, waivers)) for each in stored]

    def list_suspect_records(self) -> list[SuspectRecord]:
        with self._database.reading() as connection:
            return _open_records(connection)

    def record_suspects(
        self,
        sweep_id: str,
        suspect_findings: Sequence[SuspectFinding],
        cleared: Iterable[Suspect] = (),
    ) -> None:
        """Add a sweep's suspects, and remove those it cleared. An existing one keeps its date."""
        now = datetime.now(UTC)
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            since = {a.suspect.finding.id: a.suspect.since for a in _open_records(connection)}
            for some in chunks([each.finding.id for each in cleared]):
                connection.execute(suspects.delete().where(suspects.c.finding_id.in_(some)))
            rows = {}
            for finding, grounds in suspect_findings:
                device, date = finding.devices[0], since.get(finding.id, now)
                suspect = Suspect(device=device, since=date, sweep=sweep_id, finding=finding)
                rows[finding.id] = {
                    "device": device,
                    "finding_id": finding.id,
                    "sweep_key": key,
                    "record": encode(SuspectRecord(suspect=suspect, grounds=grounds)),
                }
            upsert(connection, suspects, list(rows.values()))

    def get_earlier_results(
        self, cases: Sequence[Case], *, races: bool
    ) -> dict[str, list[EarlierResult]]:
        """Return the cases' races in recent sweeps, or else their steady results, by case id."""
        found: dict[str, list[EarlierResult]] = defaultdict(list)
        with self._database.reading() as connection:
            for some in chunks(cases):
                for case_id, earlier in _earlier_results(connection, some, races):
                    found[case_id].append(earlier)
        return found
