"""What a schedule remembers between its sweeps."""

from samebits_daemon.store.database import Database


class Schedules:
    _database: Database
