"""The store: a repository for each kind of record, and the tensors."""

import os
from pathlib import Path
from typing import Self

from samebits._waivers import named_by
from samebits.records import Report, Status
from samebits_daemon.store.db.database import Database
from samebits_daemon.store.db.ownership import ownership_for
from samebits_daemon.store.inspection import records_size
from samebits_daemon.store.repositories.baselines import BaselineRepository
from samebits_daemon.store.repositories.cases import CaseRepository
from samebits_daemon.store.repositories.evidence import EvidenceRepository
from samebits_daemon.store.repositories.findings import FindingRepository
from samebits_daemon.store.repositories.measures import MeasureRepository
from samebits_daemon.store.repositories.observations import ObservationRepository
from samebits_daemon.store.repositories.reported_findings import ReportedFindingRepository
from samebits_daemon.store.repositories.retention import Pruner
from samebits_daemon.store.repositories.schedules import ScheduleRepository
from samebits_daemon.store.repositories.suspects import SuspectRepository
from samebits_daemon.store.repositories.sweeps import SweepRepository
from samebits_daemon.store.repositories.totals import TotalsRepository
from samebits_daemon.store.repositories.waivers import WaiverRepository
from samebits_daemon.tensors.blob_store import BlobStore


class Store:
    """All the state under one home folder. Threads may share a Store, and processes the folder.

    Any method that takes a sweep's id also takes a unique prefix of it, or "latest". Anything else
    raises NotFoundError. A database failure raises UnavailableError.
    """

    def __init__(self, home: Path, url: str = "") -> None:
        """The database is at `url`, or else at SAMEBITS_STORE_URL, or else in the home."""
        self.home = home.absolute()
        self._database = Database(self.home, url or os.environ.get("SAMEBITS_STORE_URL", ""))
        self._ownership = ownership_for(self.home / "running", self._database.backend)
        self.tensors = BlobStore(self.home / "tensors")
        self.sweeps = SweepRepository(self._database, self._ownership)
        self.cases = CaseRepository(self._database)
        self.evidence = EvidenceRepository(self._database)
        self.observations = ObservationRepository(self._database)
        self.findings = FindingRepository(self._database)
        self.measures = MeasureRepository(self._database)
        self.baselines = BaselineRepository(self._database)
        self.waivers = WaiverRepository(self._database)
        self.reported_findings = ReportedFindingRepository(self._database)
        self.suspects = SuspectRepository(self._database)
        self.schedules = ScheduleRepository(self._database)
        self.totals = TotalsRepository(self._database)
        self.retention = Pruner(self._database, self.tensors)

    def get_report(self, sweep_id: str) -> Report:
        sweep = self.sweeps.get_sweep(sweep_id)
        not_ok = [status for status in Status if status is not Status.OK]
        findings = tuple(self.findings.list_findings(sweep.id))
        return Report(
            sweep=sweep,
            devices=tuple(self.sweeps.list_devices(sweep.id)),
            gaps=tuple(self.observations.list_observations(sweep.id, statuses=not_ok)),
            findings=findings,
            diff=self.baselines.get_diff(sweep.id),
            waivers=named_by(findings, self.waivers.list_waivers()),
        )

    def sizes(self) -> dict[str, int]:
        """Return the bytes used by `records` and by `tensors`. It stats every tensor file."""
        with self._database.trouble():
            tensors = sum(self.tensors.sizes().values())
            return {"records": records_size(self._database), "tensors": tensors}

    def close(self) -> None:
        """Unfinished sweeps that this object owns become abandoned."""
        self._ownership.abandon_all()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
