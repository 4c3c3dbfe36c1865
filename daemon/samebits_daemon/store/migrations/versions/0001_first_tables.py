"""Create the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _text(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _record() -> sa.Column[bytes]:
    return sa.Column("record", sa.LargeBinary, nullable=False)


def _part_of_sweep(table: str, ondelete: str | None = "CASCADE") -> sa.Column[int]:
    owner = sa.ForeignKey("sweeps.key", ondelete=ondelete, name=f"fk_{table}_sweep_key")
    return sa.Column("sweep_key", Key, owner, nullable=False)


def upgrade() -> None:
    _sweeps()
    _cases()
    _results()
    _monitoring()


def _sweeps() -> None:
    op.create_table(
        "sweeps",
        sa.Column("key", Key, nullable=False),
        *_text("id", "schedule", "state"),
        sa.Column("finished_at", sa.Double),
        sa.Column("cancel_requested", sa.Boolean, nullable=False),
        _record(),
        sa.PrimaryKeyConstraint("key", name="pk_sweeps"),
        sa.UniqueConstraint("id", name="uq_sweeps_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_sweeps_state", "sweeps", ["state", "schedule", "finished_at"])
    op.create_table(
        "plans",
        _part_of_sweep("plans"),
        _record(),
        sa.PrimaryKeyConstraint("sweep_key", name="pk_plans"),
    )
    op.create_table(
        "devices",
        _part_of_sweep("devices"),
        sa.Column("position", sa.Integer, nullable=False),
        _record(),
        sa.PrimaryKeyConstraint("sweep_key", "position", name="pk_devices"),
    )


def _cases() -> None:
    op.create_table(
        "workload_lists",
        *_text("origin"),
        _record(),
        sa.PrimaryKeyConstraint("origin", name="pk_workload_lists"),
    )
    op.create_table(
        "cases",
        sa.Column("key", Key, nullable=False),
        *_text("id", "workload", "dtype"),
        _record(),
        sa.PrimaryKeyConstraint("key", name="pk_cases"),
        sa.UniqueConstraint("id", name="uq_cases_id"),
    )
    op.create_table(
        "frozen",
        *_text("origin", "workload", "dtype"),
        _record(),
        sa.PrimaryKeyConstraint("origin", "workload", "dtype", name="pk_frozen"),
    )
    op.create_table(
        "sweep_cases",
        _part_of_sweep("sweep_cases"),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("case_key", Key, nullable=False),
        sa.PrimaryKeyConstraint("sweep_key", "position", name="pk_sweep_cases"),
        sa.ForeignKeyConstraint(["case_key"], ["cases.key"], name="fk_sweep_cases_case_key"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_sweep_cases_case_key", "sweep_cases", ["case_key"])


def _results() -> None:
    op.create_table(
        "lanes",
        sa.Column("key", Key, nullable=False),
        _part_of_sweep("lanes"),
        *_text("device", "config"),
        sa.Column("flags", sa.LargeBinary),
        sa.PrimaryKeyConstraint("key", name="pk_lanes"),
        sa.UniqueConstraint(
            "sweep_key", "device", "config", name="uq_lanes_sweep_key_device_config"
        ),
    )
    op.create_table(
        "observations",
        sa.Column("lane_key", Key, nullable=False),
        sa.Column("case_key", Key, nullable=False),
        *_text("check_name", "status"),
        sa.Column("runs", sa.Integer, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("digest", sa.LargeBinary),
        sa.Column("detail", sa.LargeBinary),
        sa.PrimaryKeyConstraint("lane_key", "case_key", "check_name", name="pk_observations"),
        sa.ForeignKeyConstraint(
            ["lane_key"], ["lanes.key"], ondelete="CASCADE", name="fk_observations_lane_key"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "accuracy",
        _part_of_sweep("accuracy"),
        sa.Column("case_key", Key, nullable=False),
        sa.Column("lane_key", Key, nullable=False),
        *_text("check_name"),
        sa.Column("error_units", sa.Double),
        sa.PrimaryKeyConstraint(
            "sweep_key", "case_key", "lane_key", "check_name", name="pk_accuracy"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "findings",
        sa.Column("key", Key, nullable=False),
        _part_of_sweep("findings"),
        *_text("id", "severity", "kind", "check_name", "config", "dtype", "workload"),
        sa.Column("is_new", sa.Boolean, nullable=False),
        _record(),
        sa.PrimaryKeyConstraint("key", name="pk_findings"),
        sa.UniqueConstraint("id", "sweep_key", name="uq_findings_id_sweep_key"),
    )
    op.create_index("ix_findings_severity", "findings", ["sweep_key", "severity", "key"])
    op.create_table(
        "reference_results",
        *_text("origin", "case_id", "check_name"),
        _record(),
        sa.PrimaryKeyConstraint("origin", "case_id", "check_name", name="pk_reference_results"),
    )
    op.create_table(
        "distances",
        *_text("digest", "other_digest"),
        _record(),
        sa.PrimaryKeyConstraint("digest", "other_digest", name="pk_distances"),
    )


def _monitoring() -> None:
    def create(table: str, key: list[str], *columns: sa.Column[Any]) -> None:
        primary = sa.PrimaryKeyConstraint(*key, name=f"pk_{table}")
        texts = _text(*(name for name in key if name != "sweep_key"))
        op.create_table(table, *texts, *columns, _record(), primary)

    create("manifests", ["sweep_key"], _part_of_sweep("manifests"))
    create("diffs", ["sweep_key"], _part_of_sweep("diffs"))
    create("baselines", ["schedule"], _part_of_sweep("baselines", ondelete=None))
    create("suspects", ["device", "finding_id"], _part_of_sweep("suspects", ondelete=None))
    create("sightings", ["schedule", "finding_id"], sa.Column("seen_at", sa.Double, nullable=False))
    create("waivers", ["id"])
    create("schedules", ["name"])
