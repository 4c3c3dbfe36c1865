"""The accusations that stand, and the history that settles them."""

import sqlalchemy as sa

from samebits.records import Suspect
from samebits_daemon.model.accusations import Accusation
from samebits_daemon.store.codec import decode
from samebits_daemon.store.database import Database
from samebits_daemon.store.schema import suspects


class Suspects:
    _database: Database

    def list_suspects(self) -> list[Suspect]:
        """By device, and for each the oldest accusation first."""
        with self._database.reading() as connection:
            records = connection.scalars(sa.select(suspects.c.record)).all()
        standing = [decode(record, Accusation).suspect for record in records]
        return sorted(standing, key=lambda each: (each.device, each.since, each.finding.id))
