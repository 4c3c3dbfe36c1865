"""The local store behind the client's methods, so that a command can read either."""

from samebits_daemon.store import Store


class LocalRecords:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.get_report = store.get_report
        self.get_sweep = store.sweeps.get_sweep
        self.list_sweeps = store.sweeps.list_sweeps
        self.cancel_sweep = store.sweeps.cancel_sweep
        self.list_observations = store.observations.list_observations
        self.list_findings = store.findings.list_findings
        self.list_suspects = store.suspects.list_suspects
        self.list_baselines = store.baselines.list_baselines
        self.pin_baseline = store.baselines.pin_baseline
        self.unpin_baseline = store.baselines.unpin_baseline
        self.list_waivers = store.waivers.list_waivers
        self.add_waiver = store.waivers.add_waiver
        self.remove_waiver = store.waivers.remove_waiver
