"""One device."""

from panels import (
    VERMILION,
    Figure,
    dashboard,
    lines,
    stat,
    table,
    timeline,
    variable,
)
from queries import DEVICE, ERROR, SEVERITIES, STANDINGS, STATUSES, TO_DEVICE, moment, standing


def device():
    def own(metric, *matchers, by=""):
        return f"max by ({by}) (samebits_device_{metric}{{{', '.join((DEVICE, *matchers))}}})"

    facts = "hostname, vendor, model, partition, device_uuid, serial_number, pci_address, driver"
    facts += ", torch, interpreter"
    examined = own("observations", 'status="ok"')
    # The daemon leaves out a device's zeros. Each severity is a label of samebits_findings.
    zeros = f"0 * max by (severity) (samebits_findings) and on () {examined}"
    about_standing = (
        "Not suspect: it was examined beside a peer, and no unwaived finding names it."
        " No peer: nothing could have shown it to be suspect."
    )
    rows = [
        (
            4,
            stat(Figure("Standing", standing(DEVICE), words=STANDINGS), about_standing),
            stat(
                Figure("Errors", f"{own('findings', ERROR)} or 0 * {examined}", "none", VERMILION),
                "In the newest sweep of each schedule, the known and the waived included.",
            ),
            stat(Figure("Peers", own("peers")), "Those examined in one sweep with it."),
            stat(
                moment("Last examined", own("last_ok_timestamp_seconds")),
                "When a sweep with an ok observation on it finished.",
            ),
        ),
        (
            4,
            table(
                "Description",
                "As it was last seen.",
                Figure("", own("info", by=facts)),
                labels=facts.split(", "),
            ),
        ),
        (
            4,
            timeline(
                Figure("Standing over time", standing(DEVICE), words=STANDINGS),
                about_standing,
                "device",
            ),
        ),
        (
            8,
            lines(
                Figure("Findings", f"{own('findings', by='severity')} or ({zeros})"),
                "In the newest sweep of each schedule, added up.",
                "severity",
                SEVERITIES,
            ),
            lines(
                Figure("Observations", own("observations", by="status")),
                "In the newest sweep of each schedule, added up. Only ok is evidence.",
                "status",
                STATUSES,
            ),
            table(
                "Its peer group",
                "Devices that must agree with it bit for bit.",
                Figure(
                    "Standing",
                    f"({standing()}) and on (device) (samebits_device_info and on (peer_group)"
                    f' samebits_device_info{{{DEVICE}, peer_group!=""}})',
                    words=STANDINGS,
                ),
                labels=["device"],
                link_to=TO_DEVICE,
                sort_by="Standing",
            ),
        ),
        (
            8,
            lines(
                Figure(
                    "Temperature", f"device:samebits_temperature_celsius:max{{{DEVICE}}}", "celsius"
                ),
                "Of its card. No data unless Prometheus scrapes the vendor's exporter.",
            ),
            lines(
                Figure(
                    "Uncorrectable errors", f"device:samebits_uncorrectable_errors:max{{{DEVICE}}}"
                ),
                "As the vendor's exporter counts them. A silent fault leaves this at 0.",
            ),
        ),
    ]
    variables = [variable("device", "samebits_device_suspect")]
    about = "What is known of one device, beside its peers and its vendor's exporter."
    return dashboard("samebits-device", "samebits: device", about, variables, rows)
