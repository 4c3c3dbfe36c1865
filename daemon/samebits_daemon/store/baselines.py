"""Pinned baselines, and each sweep's difference from its own."""

from samebits_daemon.store.database import Database


class Baselines:
    _database: Database
