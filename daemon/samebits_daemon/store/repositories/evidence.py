"""Observations as a sweep writes them and the judge reads them back."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from samebits.records import Check, Status
from samebits_daemon.model.cases import Case
from samebits_daemon.model.evidence import Observed
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.store.db.codec import encode, pack_runs, unpack_runs, unreadable
from samebits_daemon.store.db.database import Database, chunks, plain_rows, upsert, upsert_in_bulk
from samebits_daemon.store.repositories.cases import case_keys, cases_by_key, keys_of_sweep
from samebits_daemon.store.repositories.sweeps import sweep_key
from samebits_daemon.store.schema import EVERY_OTHER_LANE, accuracy, lanes, observations

_LANES_BY_CASES_IN_MEMORY = 100_000
_TEXT = {each: each.value for each in (*Check, *Status)}
_LANE = ("sweep_key", "device", "config")
_NAMED_LANES = sa.select(lanes.c.device, lanes.c.config, lanes.c.key).where(
    lanes.c.sweep_key == sa.bindparam("sweep"),
    lanes.c.device.in_(sa.bindparam("devices", expanding=True)),
)


def select_rows(sweep: int, *, scored: bool = True) -> Any:
    """Select observations in key order, with their error units. The caller filters the lanes."""
    if not scored:
        return sa.select(observations, sa.null()).order_by(*observations.primary_key)
    own, usual = accuracy.alias(), accuracy.alias()

    def its(table: sa.FromClause, lane: object) -> sa.ColumnElement[bool]:
        same = (table.c[name] == observations.c[name] for name in ("case_key", "check_name"))
        return sa.and_(table.c.sweep_key == sweep, table.c.lane_key == lane, *same)

    joined = observations.outerjoin(own, its(own, observations.c.lane_key))
    joined = joined.outerjoin(usual, its(usual, EVERY_OTHER_LANE))
    units = sa.case(
        (own.c.lane_key.is_not(None), own.c.error_units),
        (observations.c.status == Status.OK.value, usual.c.error_units),
    )
    return sa.select(observations, units).select_from(joined).order_by(*observations.primary_key)


@cache
def _members(check: str, status: str) -> tuple[Check, Status]:
    try:
        return Check(check), Status(status)
    except ValueError as error:
        raise unreadable(error) from error


def observed_from(row: Sequence[Any], case: str, lane: tuple[str, str]) -> Observed:
    """Read a row of `select_rows`. `lane` has its device and config."""
    _, _, check_name, status_name, count, seconds, digest, detail, error_units = row
    check, status = _members(check_name, status_name)
    runs, reason = unpack_runs(count, digest, detail)
    return Observed(
        case=case,
        check=check,
        config=lane[1],
        device=lane[0],
        status=status,
        reason=reason,
        seconds=seconds,
        runs=runs,
        error_units=error_units,
    )


@dataclass
class _Keys:
    """A cache of the row keys of one sweep's lanes and cases."""

    sweep: int
    lanes: dict[tuple[str, str], int] = field(default_factory=dict)  # by device and config
    cases: dict[str, int] = field(default_factory=dict)

    def learn(self, connection: sa.Connection, observed: Sequence[Observed]) -> None:
        """Look up the keys that these observations need, creating any new lanes."""
        unknown = {one.case for one in observed}.difference(self.cases)
        self.cases |= case_keys(connection, unknown)
        wanted = dict.fromkeys(map(attrgetter("device", "config"), observed))
        new = [lane for lane in wanted if lane not in self.lanes]
        rows = [dict(zip(_LANE, (self.sweep, *lane), strict=True)) for lane in new]
        upsert(connection, lanes, rows, by=_LANE)
        for devices in chunks(list({device for device, _ in new})):
            named = connection.execute(_NAMED_LANES, {"sweep": self.sweep, "devices": devices})
            self.lanes.update(((device, config), key) for device, config, key in named)

    def accuracy_row(self, one: Observed, lane: int | None = None) -> tuple[Any, ...]:
        lane = self.lanes[one.device, one.config] if lane is None else lane
        return self.sweep, self.cases[one.case], lane, _TEXT[one.check], one.error_units


@dataclass
class EvidenceRepository:
    _database: Database
    _keys: _Keys | None = None  # those of the sweep that was written last

    @contextmanager
    def _recording(
        self, sweep_id: str, observed: Sequence[Observed]
    ) -> Iterator[tuple[sa.Connection, _Keys]]:
        with self._database.writing() as connection:
            sweep = sweep_key(connection, sweep_id)
            # Restore the cache only after the commit, since a rollback removes new lanes.
            keys, self._keys = self._keys, None
            if keys is None or keys.sweep != sweep:
                keys = _Keys(sweep)
            keys.learn(connection, observed)
            yield connection, keys
            connection.commit()
            self._keys = keys

    def add_observations(
        self,
        sweep_id: str,
        observed: Sequence[Observed],
        read_back: Mapping[tuple[str, str], Flags] | None = None,
    ) -> None:
        """Add the observations in one transaction. A repeated one replaces the earlier copy.

        `read_back` has the flags as the runners read them, by device and config.
        """
        with self._recording(sweep_id, observed) as (connection, keys):
            named = [
                dict(zip(_LANE, (keys.sweep, *lane), strict=True), flags=encode(dict(flags)))
                for lane, flags in (read_back or {}).items()
            ]
            upsert(connection, lanes, named, by=_LANE)
            rows = [
                (
                    keys.lanes[one.device, one.config],
                    keys.cases[one.case],
                    _TEXT[one.check],
                    _TEXT[one.status],
                    one.runs.count,
                    one.seconds,
                    *pack_runs(one.runs, one.reason),
                )
                for one in observed
            ]
            upsert_in_bulk(connection, observations, rows)
            scored = [keys.accuracy_row(one) for one in observed if one.error_units is not None]
            upsert_in_bulk(connection, accuracy, scored)

    def set_error_units(self, sweep_id: str, judged: Iterable[Sequence[Observed]]) -> None:
        """Store the `error_units` of observations that were added before.

        Each item of `judged` has all the observations of one check of one case.
        """
        usual, unusual, status = [], [], Status.OK
        for observations_of_one in judged:
            ok = [each for each in observations_of_one if each.status is status]
            if (counts := Counter([each.error_units for each in ok])).keys() - {None}:
                commonest = max(counts, key=counts.__getitem__)
                usual.append(next(each for each in ok if each.error_units == commonest))
                unusual += [each for each in ok if each.error_units != commonest]
        with self._recording(sweep_id, usual + unusual) as (connection, keys):
            rows = [keys.accuracy_row(each, EVERY_OTHER_LANE) for each in usual]
            upsert_in_bulk(connection, accuracy, rows + list(map(keys.accuracy_row, unusual)))

    def observations_by_case(
        self, sweep_id: str, workloads: Container[str] | None = None, *, scored: bool = True
    ) -> Iterator[tuple[Case, list[Observed]]]:
        """Yield each case with its observations, in order. No transaction stays open meanwhile."""
        with self._database.reading() as connection:
            sweep = sweep_key(connection, sweep_id)
            keys = keys_of_sweep(connection, sweep, workloads)
            own_lanes = sa.select(lanes.c.key).where(lanes.c.sweep_key == sweep)
            named = connection.execute(own_lanes.add_columns(lanes.c.device, lanes.c.config))
            names = {key: (device, config) for key, device, config in named}
        query = select_rows(sweep, scored=scored).where(observations.c.lane_key.in_(own_lanes))
        if names:  # skip lanes that are created after this point
            query = query.where(observations.c.lane_key <= max(names))
        for some in chunks(keys, min(500, 1 + _LANES_BY_CASES_IN_MEMORY // (len(names) or 1))):
            with self._database.reading() as connection:
                cases = cases_by_key(connection, some)
                theirs = query.where(observations.c.case_key.in_(some))
                rows = plain_rows(connection, theirs) if names else []
            by_case: dict[int, list[Any]] = {key: [] for key in some}
            for row in rows:
                by_case[row[1]].append(row)
            del rows
            for key in some:
                case = cases[key]
                yield case, [observed_from(row, case.id, names[row[0]]) for row in by_case.pop(key)]
