"""Pinned baselines, and each sweep's diff against its baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from samebits.errors import InvalidRequestError, NotFoundError
from samebits.records import Baseline, Check, Diff, FlagValue, State, Sweep
from samebits_daemon.model.evidence import Reference
from samebits_daemon.model.flags.values import Flags
from samebits_daemon.model.names import is_printable
from samebits_daemon.store.db.codec import decode, encode
from samebits_daemon.store.db.database import Database, chunks, upsert
from samebits_daemon.store.repositories.sweeps import read_sweep, sweep_key
from samebits_daemon.store.repositories.waivers import in_force, waived
from samebits_daemon.store.schema import baselines, diffs, lanes, reference_results


def require_usable(baseline: Sweep) -> None:
    if baseline.state not in (State.COMPLETE, State.PARTIAL):
        raise InvalidRequestError(
            f"sweep {baseline.id} cannot be a baseline: its state is {baseline.state}, "
            "not complete or partial"
        )
    if not baseline.coverage.ok:
        raise InvalidRequestError(
            f"sweep {baseline.id} cannot be a baseline: none of its observations is ok"
        )


def _pinned(connection: sa.Connection) -> dict[str, Baseline]:
    rows = connection.execute(sa.select(baselines.c.schedule, baselines.c.record)).all()
    return {schedule: decode(record, Baseline) for schedule, record in sorted(map(tuple, rows))}


@dataclass
class BaselineRepository:
    _database: Database

    def list_baselines(self) -> list[Baseline]:
        """Return the baselines, sorted by schedule name."""
        with self._database.reading() as connection:
            return list(_pinned(connection).values())

    def pin_baseline(self, sweep_id: str, *, schedule: str = "") -> Baseline:
        """Pin the sweep, replacing any earlier baseline.

        The default schedule is the sweep's own.
        """
        if not is_printable(schedule) or schedule != schedule.strip() or len(schedule) > 200:
            raise InvalidRequestError(f"{schedule[:200]!r} is not the name of a schedule")
        with self._database.writing() as connection:
            key = sweep_key(connection, sweep_id)
            require_usable(sweep := read_sweep(connection, key))
            baseline = Baseline(
                schedule=schedule or sweep.schedule, sweep=sweep.id, pinned_at=datetime.now(UTC)
            )
            row = {"schedule": baseline.schedule, "sweep_key": key, "record": encode(baseline)}
            upsert(connection, baselines, [row])
        return baseline

    def unpin_baseline(self, schedule: str) -> Baseline:
        with self._database.writing() as connection:
            if (baseline := _pinned(connection).get(schedule)) is None:
                raise NotFoundError(f"schedule {schedule!r} has no baseline")
            connection.execute(baselines.delete().where(baselines.c.schedule == schedule))
        return baseline

    def find_baseline(self, name: str) -> Sweep:
        """Return the baseline of the schedule with this name, or else the sweep with this id."""
        with self._database.reading() as connection:
            pinned = _pinned(connection).get(name)
            return read_sweep(connection, sweep_key(connection, pinned.sweep if pinned else name))

    def put_diff(self, diff: Diff) -> None:
        with self._database.writing() as connection:
            row = {"sweep_key": sweep_key(connection, diff.after), "record": encode(diff)}
            upsert(connection, diffs, [row])

    def get_diff(self, sweep_id: str) -> Diff | None:
        """How the sweep differed from its baseline. None if it had none, or was not judged."""
        with self._database.reading() as connection:
            key = sweep_key(connection, sweep_id)
            record = connection.scalar(sa.select(diffs.c.record).where(diffs.c.sweep_key == key))
            if record is None:
                return None
            diff, among = decode(record, Diff), in_force(connection)
        changed, new, gone = (
            tuple(waived(finding, among) for finding in findings)
            for findings in (diff.changed, diff.new, diff.gone)
        )
        return replace(diff, changed=changed, new=new, gone=gone)

    def flags_read_back(self, sweep_id: str) -> dict[tuple[str, str], Flags]:
        """Return the flags that each runner read back, by device and config."""
        query = sa.select(lanes.c.device, lanes.c.config, lanes.c.flags)
        with self._database.reading() as connection:
            own = query.where(lanes.c.sweep_key == sweep_key(connection, sweep_id))
            return {
                (device, config): decode(flags, dict[str, FlagValue])
                for device, config, flags in connection.execute(own)
                if flags
            }

    def stored_references(self, case_ids: Iterable[str]) -> dict[tuple[str, Check], Reference]:
        """Return references by case and check. Of several, take the one with the most floors."""
        table = reference_results
        with self._database.reading() as connection:
            found = [
                decode(record, Reference)
                for some in chunks(list(case_ids))
                for record in connection.scalars(
                    sa.select(table.c.record).where(table.c.case_id.in_(some))
                )
            ]
        found.sort(key=lambda each: (each.measured, each.device))
        return {(each.case, each.check): each for each in found}
