"""Store observations in blocks, give findings the fields that only their messages held, and drop
unversioned distances."""

import struct
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0002"
down_revision = "0001"

_PHRASES = {"undecided": "no accuracy verdict", "autotuned": "may have been chosen by timing"}
_KEYS = {"findings": ["key"], "diffs": ["sweep_key"], "sightings": ["schedule", "finding_id"]}

Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_OUTCOME = ("case_key", "check_name", "status", "runs", "digest", "detail")
_ARRAYS = (("case_keys", "q"), ("numbers", "i"), ("seconds", "d"))
# In format 1, the accuracy of lane 0 applies to every ok observation that has none of its own.
_OBSERVATIONS = sa.text("""
    SELECT o.seconds, o.case_key, o.check_name, o.status, o.runs, o.digest, o.detail,
        CASE WHEN own.lane_key IS NOT NULL THEN own.error_units
            WHEN o.status = 'ok' THEN usual.error_units END
    FROM observations o
    LEFT JOIN accuracy own ON own.sweep_key = :sweep AND own.case_key = o.case_key
        AND own.lane_key = o.lane_key AND own.check_name = o.check_name
    LEFT JOIN accuracy usual ON usual.sweep_key = :sweep AND usual.case_key = o.case_key
        AND usual.lane_key = 0 AND usual.check_name = o.check_name
    WHERE o.lane_key = :lane ORDER BY o.check_name, o.case_key
""")


def upgrade() -> None:
    _add_finding_fields()
    op.execute("DELETE FROM distances")  # they are measured again when they are needed
    tables = _create_tables()
    for sweep in op.get_bind().scalars(sa.text("SELECT key FROM sweeps")).all():
        _move_observations(sweep, *tables)
    op.drop_table("accuracy")
    op.drop_table("observations")


def _owner(table: str, column: str = "sweep_key", of: str = "sweeps.key") -> sa.Column[int]:
    owner = sa.ForeignKey(of, ondelete="CASCADE", name=f"fk_{table}_{column}")
    return sa.Column(column, Key, owner, nullable=False)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _create_tables() -> tuple[sa.Table, sa.Table, sa.Table]:
    op.create_table(
        "device_counts",
        _owner("device_counts"),
        *_required(sa.LargeBinary, "record"),
        sa.PrimaryKeyConstraint("sweep_key", name="pk_device_counts"),
    )
    outcomes = op.create_table(
        "outcomes",
        _owner("outcomes"),
        *_required(sa.Integer, "number"),
        *_required(Key, "case_key"),
        *_required(sa.Text, "check_name", "status"),
        *_required(sa.Integer, "runs"),
        sa.Column("digest", sa.LargeBinary),
        sa.Column("detail", sa.LargeBinary),
        *_required(sa.Boolean, "is_shared"),
        sa.PrimaryKeyConstraint("sweep_key", "number", name="pk_outcomes"),
        sqlite_with_rowid=False,
    )
    error_units = op.create_table(
        "error_units",
        _owner("error_units"),
        *_required(sa.Integer, "number"),
        *_required(sa.Double, "units"),
        sa.PrimaryKeyConstraint("sweep_key", "number", name="pk_error_units"),
        sqlite_with_rowid=False,
    )
    blocks = op.create_table(
        "blocks",
        *_required(Key, "key"),
        _owner("blocks", "lane_key", "lanes.key"),
        *_required(sa.Text, "check_name"),
        *_required(sa.LargeBinary, "case_keys", "numbers", "seconds"),
        sa.PrimaryKeyConstraint("key", name="pk_blocks"),
    )
    op.create_index("ix_blocks_lane_key", "blocks", ["lane_key"])
    return outcomes, error_units, blocks


def _move_observations(
    sweep: int, outcomes: sa.Table, error_units: sa.Table, blocks: sa.Table
) -> None:
    connection = op.get_bind()
    numbers: dict[tuple[Any, ...], int] = {}
    lanes = sa.text("SELECT key FROM lanes WHERE sweep_key = :sweep")
    for lane in connection.scalars(lanes, {"sweep": sweep}).all():
        rows = connection.execute(_OBSERVATIONS, {"sweep": sweep, "lane": lane}).all()
        new: dict[sa.Table, list[dict[str, Any]]] = {outcomes: [], error_units: [], blocks: []}
        for check, own in groupby(rows, lambda row: row[2]):
            entries = []
            for row in own:
                if (outcome := row[1:]) not in numbers:
                    numbers[outcome] = len(numbers) + 1
                    key = {"sweep_key": sweep, "number": len(numbers)}
                    fields = dict(zip(_OUTCOME, outcome, strict=False))
                    new[outcomes].append(key | fields | {"is_shared": True})
                    if outcome[-1] is not None:
                        new[error_units].append(key | {"units": outcome[-1]})
                entries.append((row[1], numbers[outcome], row[0]))
            arrays = {
                name: struct.pack(f"<{len(values)}{code}", *values)
                for (name, code), values in zip(_ARRAYS, zip(*entries, strict=True), strict=True)
            }
            new[blocks].append({"lane_key": lane, "check_name": check, **arrays})
        for table, added in new.items():
            if added:
                connection.execute(table.insert(), added)


def _add_finding_fields() -> None:
    connection = op.get_bind()
    for name, keys in _KEYS.items():
        table = sa.table(name, sa.column("record", sa.LargeBinary), *map(sa.column, keys))
        changed = [
            (key, msgpack.encode(_with_fields(msgpack.decode(record))))
            for record, *key in connection.execute(table.select())
            if any(phrase.encode() in record for phrase in _PHRASES.values())
        ]
        for key, record in changed:
            row = (table.c[column] == value for column, value in zip(keys, key, strict=True))
            connection.execute(table.update().where(*row).values(record=record))


def _with_fields(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_fields, value))
    if not isinstance(value, dict):
        return value
    if "severity" in value and "message" in value:
        return value | {field: phrase in value["message"] for field, phrase in _PHRASES.items()}
    return {key: _with_fields(each) for key, each in value.items()}
