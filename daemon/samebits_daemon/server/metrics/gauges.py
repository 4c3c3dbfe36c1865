"""The names and meanings of the metrics."""

from prometheus_client import Metric

_HELP = {
    "run_divergence_ratio": "Share of ok observations whose runs differed.",
    "device_divergence_ratio": (
        "Share of steady, non-random ok observations whose bits differ from the reference device's."
    ),
    "max_error_units": "Largest error against the float64 reference, in error units.",
    "nondet_tol": "Largest difference between two backward passes of one graph.",
    "agreement_groups": "Groups of devices that gave the same bits. 1 if all the devices did.",
    "findings": "Findings of the schedule's newest sweep.",
    "new_findings": "Findings that the schedule had not reported before, and no waiver covers.",
    "new_peer_mismatches": "New findings of peers that disagree, with none of them to blame.",
    "observations": "Observations of the schedule's newest sweep, by how they ended.",
    "config_info": "Always 1. The labels hold the flags that a config sets.",
    "device_info": "Always 1. The labels describe a device.",
    "device_suspect": "1 while the device is a suspect, and no waiver covers it.",
    "device_absent": "Always 1: a schedule missed the device, and no sweep has found it since.",
    "device_peers": "Peers that were examined in one sweep with the device.",
    "device_last_ok_timestamp_seconds": "When a sweep last had an ok observation on the device.",
    "device_observations": "Observations on the device, over the schedules' newest sweeps.",
    "device_findings": "Findings on the device, over the schedules' newest sweeps.",
    "schedule_info": "Always 1. The labels describe a schedule in the settings.",
    "sweep_last_success_timestamp_seconds": "When the schedule's newest complete sweep finished.",
    "sweep_deadline_timestamp_seconds": "When the schedule is stale, unless a sweep is judged.",
    "sweep_duration_seconds": "How long the schedule's newest sweep ran, its queueing aside.",
    "sweep_failed": "1 if the schedule's last attempt at a sweep failed or was rejected.",
    "sweep_left_out_cases": "Cases that did not fit the budget of the schedule's newest sweep.",
    "soak_repeats": "Repeats in the soak of the schedule's newest sweep, clean or not.",
    "sweep_problems": "Problems of the schedule's newest sweep, its absent devices aside.",
}


class Gauges:
    """The samples of one scrape."""

    def __init__(self) -> None:
        self.families = {
            name: Metric(f"samebits_{name}", text, "gauge") for name, text in _HELP.items()
        }

    def add(self, name: str, value: float, /, **labels: str) -> None:
        family = self.families[name]
        # Prometheus treats an empty label as absent, and labels are most of a scrape's cost.
        family.add_sample(family.name, {key: text for key, text in labels.items() if text}, value)

    def extend(self, other: "Gauges") -> None:
        """Take the other's families that have samples. Ours must have none in those families."""
        self.families |= {name: each for name, each in other.families.items() if each.samples}
