"""The accusations that stand, and the history that settles them."""

from samebits_daemon.store.database import Database


class Suspects:
    _database: Database
