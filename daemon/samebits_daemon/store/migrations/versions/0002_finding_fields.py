"""Give findings the fields that only their messages held, and drop unversioned distances."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0002"
down_revision = "0001"

_PHRASES = {"undecided": "no accuracy verdict", "autotuned": "may have been chosen by timing"}
_KEYS = {"findings": ["key"], "diffs": ["sweep_key"], "sightings": ["schedule", "finding_id"]}


def upgrade() -> None:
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
    op.execute("DELETE FROM distances")  # they are measured again when they are needed


def _with_fields(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_fields, value))
    if not isinstance(value, dict):
        return value
    if "severity" in value and "message" in value:
        return value | {field: phrase in value["message"] for field, phrase in _PHRASES.items()}
    return {key: _with_fields(each) for key, each in value.items()}
