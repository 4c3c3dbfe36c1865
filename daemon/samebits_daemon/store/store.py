"""The store, put together from its parts."""

import os
from pathlib import Path
from typing import Self

from samebits._waivers import named_by
from samebits.records import Report, Status
from samebits_daemon.store.baselines import Baselines
from samebits_daemon.store.cases import Cases
from samebits_daemon.store.database import Database
from samebits_daemon.store.evidence import Evidence
from samebits_daemon.store.findings import Findings
from samebits_daemon.store.inspection import Sizes
from samebits_daemon.store.measures import Measures
from samebits_daemon.store.observations import Observations
from samebits_daemon.store.ownership import ownership_for
from samebits_daemon.store.retention import Pruning
from samebits_daemon.store.schedules import Schedules
from samebits_daemon.store.sightings import Sightings
from samebits_daemon.store.suspects import Suspects
from samebits_daemon.store.sweeps import Sweeps
from samebits_daemon.store.totals import Totals
from samebits_daemon.store.waivers import Waivers
from samebits_daemon.tensors.shelf import Shelf


class Store(
    Sweeps,
    Cases,
    Evidence,
    Observations,
    Findings,
    Measures,
    Baselines,
    Waivers,
    Sightings,
    Suspects,
    Schedules,
    Totals,
    Sizes,
    Pruning,
):
    """The state under one home folder. Threads may share one, and processes the folder.

    Wherever a sweep's id is taken, so is a unique prefix of it or "latest"; anything else raises
    NotFoundError. Trouble with the database raises UnavailableError.
    """

    def __init__(self, home: Path, url: str = "") -> None:
        """The records are where `url` or else SAMEBITS_STORE_URL says, or else in the home."""
        self.home = home.absolute()
        self._database = Database(self.home, url or os.environ.get("SAMEBITS_STORE_URL", ""))
        self._ownership = ownership_for(self.home / "running", self._database.backend)
        self.tensors = Shelf(self.home / "tensors")

    def get_report(self, sweep_id: str) -> Report:
        sweep = self.get_sweep(sweep_id)
        not_ok = [status for status in Status if status is not Status.OK]
        findings = tuple(self.list_findings(sweep.id))
        return Report(
            sweep=sweep,
            devices=tuple(self.list_devices(sweep.id)),
            gaps=tuple(self.list_observations(sweep.id, statuses=not_ok)),
            findings=findings,
            diff=self.get_diff(sweep.id),
            waivers=named_by(findings, self.list_waivers()),
        )

    def close(self) -> None:
        """Unfinished sweeps that this object owns become abandoned."""
        self._ownership.abandon_all()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
