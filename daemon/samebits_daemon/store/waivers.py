"""Waivers."""

from samebits_daemon.store.database import Database


class Waivers:
    _database: Database
