"""What each schedule has reported already."""

from samebits_daemon.store.database import Database


class Sightings:
    _database: Database
