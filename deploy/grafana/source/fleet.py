"""The overview of the fleet."""

from panels import (
    BLUE,
    ORANGE,
    VERMILION,
    Figure,
    dashboard,
    lines,
    link,
    stat,
    table,
)
from queries import (
    ERROR,
    SCHEDULED,
    SEVERITIES,
    STANDINGS,
    STATUSES,
    TO_DEVICE,
    found,
    moment,
    ok_share,
    standing,
    total,
)


def fleet():
    def of_schedule(metric):
        return f"max by (schedule) (samebits_sweep_{metric})"

    stale = f"(time() > bool {of_schedule('deadline_timestamp_seconds')})"
    failed = f"max by (schedule) (samebits_sweep_failed{{{SCHEDULED}}})"
    attempts = {0: ("judged", BLUE), 1: ("FAILED", VERMILION)}
    to_schedule = link("samebits-divergence", schedule="__data.fields.schedule")
    by_schedule = {"labels": ["schedule"], "link_to": to_schedule}
    described = "device, hostname, model"
    rows = [
        (
            4,
            stat(
                Figure(
                    "Daemon",
                    'max(up{job="samebits"})',
                    words={0: ("DOWN", VERMILION), 1: ("up", BLUE)},
                ),
                "Whether Prometheus can scrape it.",
            ),
            stat(
                Figure(
                    "Suspect devices",
                    "count(max by (device) (samebits_device_suspect) == 1)"
                    " or 0 * count(samebits_device_peers > 0)",
                    above_zero=VERMILION,
                ),
                "Devices that gave other bits than their peers. No data if none has a peer.",
            ),
            stat(
                Figure(
                    "New errors", found("new_findings", [ERROR], SCHEDULED), above_zero=VERMILION
                ),
                "Unwaived errors that the schedules' newest sweeps were the first to find.",
            ),
            stat(
                Figure(
                    "Stale or failed schedules",
                    f"count({stale} == 1 or {failed} == 1) or 0 * count({failed})",
                    above_zero=ORANGE,
                ),
                "Their figures are old. No data until a schedule has tried a sweep.",
            ),
            stat(
                Figure(
                    "Absent devices",
                    "count(max by (device) (samebits_device_absent))"
                    f" or 0 * count(samebits_observations{{{SCHEDULED}}})",
                    above_zero=ORANGE,
                ),
                "Devices that a schedule expected and did not find.",
            ),
            stat(
                Figure(
                    "Devices with a peer",
                    "sum(max by (device) (samebits_device_peers) > bool 0)"
                    " / count(max by (device) (samebits_device_info))",
                    "percentunit",
                ),
                "Only a device that was examined beside a peer can be found suspect.",
            ),
        ),
        (
            7,
            table(
                "Schedules",
                "The newest sweep of each. adhoc stands for the sweeps that no schedule started.",
                Figure("Seconds", of_schedule("duration_seconds")),
                ok_share(by="schedule"),
                Figure("Problems", of_schedule("problems"), above_zero=ORANGE),
                Figure(
                    "New errors",
                    found("new_findings", [ERROR], by="schedule"),
                    above_zero=VERMILION,
                ),
                **by_schedule,
            ),
        ),
        (
            6,
            table(
                "Pace",
                "Whether each schedule has had a sweep judged in time.",
                Figure("Pace", stale, words={0: ("in time", BLUE), 1: ("STALE", VERMILION)}),
                **by_schedule,
            ),
            table(
                "Last attempt",
                "A cancelled sweep does not count.",
                Figure("Last attempt", of_schedule("failed"), words=attempts),
                **by_schedule,
            ),
            table(
                "Last complete",
                "When the newest sweep that lost nothing finished.",
                moment("Last complete", of_schedule("last_success_timestamp_seconds")),
                **by_schedule,
            ),
        ),
        (
            10,
            table(
                "Devices",
                "The worst first. Each leads to its own dashboard.",
                Figure(
                    "Standing",
                    f"({standing()}) * on (device) group_right"
                    f" max by ({described}) (samebits_device_info)",
                    words=STANDINGS,
                ),
                labels=described.split(", "),
                link_to=TO_DEVICE,
                sort_by="Standing",
            ),
            table(
                "Hardware and software",
                "Devices that differ in any of these are not peers.",
                Figure(
                    "Devices",
                    "count by (vendor, model, driver, torch) (samebits_device_info)",
                ),
                labels=["vendor", "model", "driver", "torch"],
                sort_by="Devices",
                empty="unknown",
            ),
        ),
        (
            8,
            lines(
                Figure("Findings", found("findings", [], SCHEDULED, per="severity")),
                "Of all schedules, the known and the waived included.",
                "severity",
                SEVERITIES,
            ),
            lines(
                Figure(
                    "Observations that were not ok",
                    total("observations", SCHEDULED, 'status!="ok"', by="status"),
                ),
                "Of all schedules. None of these is evidence.",
                "status",
                STATUSES,
            ),
        ),
    ]
    about = "Is any device suspect, is anything new wrong, and is the fleet still being swept?"
    return dashboard("samebits-fleet", "samebits: fleet", about, [], rows)
