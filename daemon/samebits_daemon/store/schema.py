"""The tables. A change here needs a migration, and a new `REVISION`.

A `record` is a whole dataclass, as MessagePack by field name. Other columns exist only to be
filtered or sorted on. Enums are stored as their text.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0002"

# SQLite numbers rows by itself only in a column declared INTEGER, which there has 64 bits.
Key = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _sweep_key(*, primary_key: bool = False) -> Column[int]:
    owner = ForeignKey("sweeps.key", ondelete="CASCADE")
    return Column("sweep_key", Key, owner, primary_key=primary_key, nullable=False)


def _record() -> Column[bytes]:
    return Column("record", LargeBinary, nullable=False)


sweeps = Table(
    "sweeps",
    metadata,
    Column("key", Key, primary_key=True),  # in order of creation, and never used twice
    Column("id", Text, nullable=False, unique=True),
    Column("schedule", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("finished_at", Double),  # Unix time
    Column("cancel_requested", Boolean, nullable=False),
    _record(),
    Index("ix_sweeps_state", "state", "schedule", "finished_at"),
    sqlite_autoincrement=True,
)

# A plan holds users' source, so it is kept out of `sweeps`, which is rewritten very often.
plans = Table("plans", metadata, _sweep_key(primary_key=True), _record())

devices = Table(
    "devices",
    metadata,
    _sweep_key(primary_key=True),
    Column("position", Integer, primary_key=True),
    _record(),
)

workload_lists = Table(
    "workload_lists", metadata, Column("origin", Text, primary_key=True), _record()
)

cases = Table(
    "cases",
    metadata,
    Column("key", Key, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("workload", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    _record(),
)

frozen = Table(
    "frozen",
    metadata,
    Column("origin", Text, primary_key=True),
    Column("workload", Text, primary_key=True),
    Column("dtype", Text, primary_key=True),  # as requested
    _record(),  # the keys of its cases, in sample order
)

sweep_cases = Table(
    "sweep_cases",
    metadata,
    _sweep_key(primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("case_key", Key, ForeignKey("cases.key"), nullable=False),
    Index("ix_sweep_cases_case_key", "case_key"),  # or deleting a case reads the whole table
    sqlite_with_rowid=False,
)

# A lane is one device under one config in one sweep.
lanes = Table(
    "lanes",
    metadata,
    Column("key", Key, primary_key=True),
    _sweep_key(),
    Column("device", Text, nullable=False),
    Column("config", Text, nullable=False),
    Column("flags", LargeBinary),  # as read back
    UniqueConstraint("sweep_key", "device", "config"),
)

# What a check of a case gave. However many lanes agree on it, it is usually stored once.
outcomes = Table(
    "outcomes",
    metadata,
    _sweep_key(primary_key=True),
    Column("number", Integer, primary_key=True),  # from 1
    Column("case_key", Key, nullable=False),
    Column("check_name", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("runs", Integer, nullable=False),
    Column("digest", LargeBinary),  # of the first result
    Column("detail", LargeBinary),  # only what is unusual: see `codec`
    Column("is_shared", Boolean, nullable=False),  # if not, it goes when its observation does
    sqlite_with_rowid=False,
)

# The observations that arrived together from one lane. The last three columns are little-endian
# arrays, with an element for each observation.
blocks = Table(
    "blocks",
    metadata,
    Column("key", Key, primary_key=True),
    Column("lane_key", Key, ForeignKey("lanes.key", ondelete="CASCADE"), nullable=False),
    Column("check_name", Text, nullable=False),
    Column("case_keys", LargeBinary, nullable=False),  # int64
    Column("numbers", LargeBinary, nullable=False),  # int32, of outcomes
    Column("seconds", LargeBinary, nullable=False),  # float64
    Index("ix_blocks_lane_key", "lane_key"),
)

error_units = Table(
    "error_units",
    metadata,
    _sweep_key(primary_key=True),
    Column("number", Integer, primary_key=True),  # of an outcome
    Column("units", Double, nullable=False),
    sqlite_with_rowid=False,
)

findings = Table(
    "findings",
    metadata,
    Column("key", Key, primary_key=True),
    _sweep_key(),
    Column("id", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("check_name", Text, nullable=False),
    Column("config", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("workload", Text, nullable=False),
    Column("is_new", Boolean, nullable=False),
    _record(),
    UniqueConstraint("id", "sweep_key"),
    Index("ix_findings_severity", "sweep_key", "severity", "key"),
)

reference_results = Table(
    "reference_results",
    metadata,
    Column("origin", Text, primary_key=True),
    Column("case_id", Text, primary_key=True),
    Column("check_name", Text, primary_key=True),
    _record(),
)

distances = Table(
    "distances",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("other_digest", Text, primary_key=True),
    _record(),
)

manifests = Table("manifests", metadata, _sweep_key(primary_key=True), _record())

device_counts = Table("device_counts", metadata, _sweep_key(primary_key=True), _record())

diffs = Table("diffs", metadata, _sweep_key(primary_key=True), _record())  # against its baseline


def _needed_sweep() -> Column[int]:
    """A reference to a sweep, which cannot be deleted while the row exists."""
    return Column("sweep_key", Key, ForeignKey("sweeps.key"), nullable=False)


baselines = Table(
    "baselines", metadata, Column("schedule", Text, primary_key=True), _needed_sweep(), _record()
)

suspects = Table(
    "suspects",
    metadata,
    Column("device", Text, primary_key=True),
    Column("finding_id", Text, primary_key=True),
    _needed_sweep(),
    _record(),
)

# What a schedule has reported already. It outlives the sweeps that found it.
reported_findings = Table(
    "sightings",
    metadata,
    Column("schedule", Text, primary_key=True),
    Column("finding_id", Text, primary_key=True),
    Column("seen_at", Double, nullable=False),  # Unix time of the last update
    _record(),
)

waivers = Table("waivers", metadata, Column("id", Text, primary_key=True), _record())

schedules = Table("schedules", metadata, Column("name", Text, primary_key=True), _record())
