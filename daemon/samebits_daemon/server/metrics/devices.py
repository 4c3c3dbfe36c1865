"""The metrics that have a series for each device.

They are nearly all of a large fleet's scrape. So they have no schedule or config label, and a zero
is left out where another series implies it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samebits.records import Device, Severity, Status, Sweep
from samebits_daemon.model.suspects import peer_key
from samebits_daemon.server.metrics.gauges import Gauges
from samebits_daemon.store.repositories.totals import DeviceCounts


@dataclass(frozen=True)
class DeviceSweep:
    sweep: Sweep
    devices: Sequence[Device]
    counts: DeviceCounts | None  # None until they have been counted


def device_gauges(
    oldest_first: Sequence[DeviceSweep], suspects: Mapping[str, Device | None]
) -> Gauges:
    """`suspects` describes each suspect as it was when found, in case no newer sweep has it."""
    gauges = Gauges()
    known = dict(suspects)
    absent: dict[str, Device] = {}
    for swept in oldest_first:
        for device in swept.sweep.absent:
            known[device.id] = absent[device.id] = device
        for device in swept.devices:
            known[device.id] = device
            absent.pop(device.id, None)
    for device_id, described in known.items():
        labels = _identity(described) if described else {"device": device_id}
        gauges.add("device_suspect", device_id in suspects, **labels)
        if device_id in absent:
            gauges.add("device_absent", 1, **labels)
        if described:
            gauges.add("device_info", 1, **labels, **_description(described))
    # Wait for all counts: a sum over only some schedules would look like a drop.
    counted = [(swept, swept.counts) for swept in oldest_first if swept.counts is not None]
    if len(counted) == len(oldest_first):
        _add_counts(gauges, [counts for _, counts in counted])
        _add_examined(gauges, counted)
    return gauges


def _identity(device: Device) -> dict[str, str]:
    return {
        "device": device.id,
        "hostname": device.node,
        "device_uuid": device.uuid,
        "vendor": device.vendor,
    }


def _description(device: Device) -> dict[str, str]:
    # NVIDIA's exporter knows a MIG instance only by its card, and PromQL cannot change case.
    by_its_card = device.vendor == "nvidia" and device.partition and device.pci_address
    return {
        "model": device.model,
        "serial_number": device.serial,
        "pci_address": device.pci_address,
        "pci_bus_id": f"0000{device.pci_address.upper()}" if by_its_card else "",
        "driver": device.driver,
        "torch": device.torch,
        "interpreter": device.interpreter,
        "partition": device.partition,
        "peer_group": device.peer_group,
    }


def _add_counts(gauges: Gauges, sweeps: Sequence[DeviceCounts]) -> None:
    observations: Counter[tuple[str, Status]] = Counter()
    findings: Counter[tuple[str, Severity]] = Counter()
    for counts in sweeps:
        observations.update(counts.observations)
        findings.update(counts.findings)
    for (device, status), count in observations.items():
        gauges.add("device_observations", count, device=device, status=status.value)
    for (device, severity), count in findings.items():
        gauges.add("device_findings", count, device=device, severity=severity.value)


def _add_examined(gauges: Gauges, oldest_first: Sequence[tuple[DeviceSweep, DeviceCounts]]) -> None:
    """Show which devices could have been found suspect: that takes an ok run and a peer."""
    last_ok: dict[str, float] = {}
    peers: dict[str, int] = {}
    for swept, counts in oldest_first:
        finished = (swept.sweep.finished_at or swept.sweep.created_at).timestamp()
        examined = [each for each in swept.devices if (each.id, Status.OK) in counts.observations]
        sizes = Counter(map(peer_key, examined))
        for device in examined:
            last_ok[device.id] = finished
            others = sizes[peer_key(device)] - 1
            peers[device.id] = max(peers.get(device.id, 0), others)
    for device_id, finished in last_ok.items():
        gauges.add("device_last_ok_timestamp_seconds", finished, device=device_id)
        gauges.add("device_peers", peers[device_id], device=device_id)
