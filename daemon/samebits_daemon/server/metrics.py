"""Prometheus metrics, made from the store at each scrape: a restart changes none of them."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.registry import Collector

from samebits.records import ConfigSummary, Device, Kind, Severity, State, Status, Sweep
from samebits_daemon.model.flags import spell
from samebits_daemon.store import Store

_HELP = {
    "run_divergence_ratio": "Share of ok observations whose runs differed.",
    "device_divergence_ratio": (
        "Share of steady, non-random ok observations whose bits differ from the reference device's."
    ),
    "max_error_units": "Largest error against the float64 reference, in error units.",
    "nondet_tol": "Largest difference between two backward passes of one graph.",
    "findings": "Findings of the schedule's newest sweep.",
    "observations": "Observations of the schedule's newest sweep, by how they ended.",
    "config_info": "Always 1. The labels hold the flags that a config sets.",
    "device_info": "Always 1. The labels describe a device.",
    "sweep_last_success_timestamp_seconds": "When the schedule's newest complete sweep finished.",
    "sweep_duration_seconds": "How long the schedule's newest sweep ran, its queueing aside.",
}


class StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterable[Metric]:
        gauges = _Gauges()
        # A cancelled, rejected or failed sweep says too little to replace the one before it.
        sweeps = self._store.newest_sweeps((State.COMPLETE, State.PARTIAL))
        configs: dict[str, ConfigSummary] = {}
        devices: dict[str, Device] = {}
        # Oldest first: where two schedules describe one config or device, the newer is right.
        for sweep in sorted(sweeps, key=lambda sweep: sweep.finished_at or sweep.created_at):
            configs |= {config.name: config for config in sweep.configs}
            devices |= {device.id: device for device in self._store.list_devices(sweep.id)}
            _add_sweep(gauges, sweep)
        for config in configs.values():
            flags = {name: spell(value) for name, value in config.flags.items()}
            gauges.add("config_info", 1, config=config.name, **flags)
        for device in devices.values():
            _add_device(gauges, device)
        for sweep in self._store.newest_sweeps((State.COMPLETE,)):
            if sweep.finished_at is not None:
                finished = sweep.finished_at.timestamp()
                gauges.add(
                    "sweep_last_success_timestamp_seconds", finished, schedule=sweep.schedule
                )
        return gauges.families.values()


class _Gauges:
    def __init__(self) -> None:
        self.families = {
            name: Metric(f"samebits_{name}", text, "gauge") for name, text in _HELP.items()
        }

    def add(self, name: str, value: float, /, **labels: str) -> None:
        family = self.families[name]
        family.add_sample(family.name, labels, value)


def _add_sweep(gauges: _Gauges, sweep: Sweep) -> None:
    if sweep.started_at is not None and sweep.finished_at is not None:
        seconds = (sweep.finished_at - sweep.started_at).total_seconds()
        gauges.add("sweep_duration_seconds", seconds, schedule=sweep.schedule)
    for config in sweep.configs:
        labels = {"schedule": sweep.schedule, "config": config.name}
        _add_counts(gauges, config, labels)
        _add_divergence(gauges, config, labels)


def _add_counts(gauges: _Gauges, config: ConfigSummary, labels: dict[str, str]) -> None:
    """Zeros included: a series that is absent cannot be seen to rise."""
    found = {(count.kind, count.severity): count.count for count in config.findings}
    for kind in Kind:
        for severity in Severity:
            count = found.get((kind, severity), 0)
            gauges.add("findings", count, **labels, kind=kind.value, severity=severity.value)
    for status in Status:
        gauges.add("observations", getattr(config.coverage, status), **labels, status=status.value)


def _add_divergence(gauges: _Gauges, config: ConfigSummary, of_config: dict[str, str]) -> None:
    for seen in config.divergence:
        labels = of_config | {"vendor": seen.vendor}
        # Where nothing was compared, 0 would claim agreement.
        if seen.runs_compared:
            gauges.add("run_divergence_ratio", seen.runs_differed / seen.runs_compared, **labels)
        if seen.devices_compared:
            ratio = seen.devices_differed / seen.devices_compared
            gauges.add("device_divergence_ratio", ratio, **labels)
        for dtype, units in seen.max_error_units.items():
            gauges.add("max_error_units", units, **labels, dtype=dtype)
        for dtype, tolerance in seen.nondet_tol.items():
            gauges.add("nondet_tol", tolerance, **labels, dtype=dtype)


def _add_device(gauges: _Gauges, device: Device) -> None:
    gauges.add(
        "device_info",
        1,
        device=device.id,
        hostname=device.node,
        device_uuid=device.uuid,
        vendor=device.vendor,
        model=device.model,
        serial_number=device.serial,
        pci_address=device.pci_address,
        driver=device.driver,
        torch=device.torch,
        interpreter=device.interpreter,
        partition=device.partition,
    )
