"""Divergence by config, for one schedule."""

from panels import (
    BLUE,
    ORANGE,
    VERMILION,
    Figure,
    dashboard,
    lines,
    link,
    table,
    timeline,
    variable,
)
from queries import CONFIG, ERROR, SCHEDULE, STATUSES, VENDORS, WARNING, found, ok_share, total


def divergence():
    def largest(metric, by, *matchers):
        return f"max by ({by}) (samebits_{metric}{{{', '.join((SCHEDULE, *matchers))}}})"

    def counted(name, metric, severity, colour):
        return Figure(name, found(metric, [severity], SCHEDULE, by="config"), above_zero=colour)

    runs, devices = "run_divergence_ratio", "device_divergence_ratio"
    about_runs = "The share of ok observations whose runs differed."
    about_devices = "The share of steady ok observations that differ from the reference device's."
    rows = [
        (
            8,
            table(
                "Configs",
                "Agreement groups is 1 if all devices gave the same bits.",
                ok_share(SCHEDULE, by="config"),
                counted("Errors", "findings", ERROR, VERMILION),
                counted("Warnings", "findings", WARNING, ORANGE),
                counted("New errors", "new_findings", ERROR, VERMILION),
                Figure("Agreement groups", largest("agreement_groups", "config")),
                labels=["config"],
                link_to=link(
                    "samebits-divergence", schedule="schedule", config="__data.fields.config"
                ),
            ),
            table(
                "Divergence by config and vendor",
                f"Runs: {about_runs} Devices: {about_devices} No data where nothing was compared.",
                Figure("Runs", largest(runs, "config, vendor"), "percentunit", ORANGE),
                Figure("Devices", largest(devices, "config, vendor"), "percentunit", ORANGE),
                labels=["config", "vendor"],
            ),
        ),
        (
            6,
            timeline(
                Figure(
                    "Did any runs differ?",
                    f"{largest(runs, 'config')} > bool 0",
                    words={0: ("none differed", BLUE), 1: ("some differed", ORANGE)},
                ),
                "A gap is a time with no data.",
                "config",
            ),
        ),
        (
            8,
            lines(
                Figure("Runs that differ: $config", largest(runs, "vendor", CONFIG), "percentunit"),
                about_runs,
                "vendor",
                VENDORS,
            ),
            lines(
                Figure(
                    "Devices that differ: $config",
                    largest(devices, "vendor", CONFIG),
                    "percentunit",
                ),
                about_devices,
                "vendor",
                VENDORS,
            ),
            lines(
                Figure(
                    "Observations: $config", total("observations", SCHEDULE, CONFIG, by="status")
                ),
                "Only those that are ok are evidence.",
                "status",
                STATUSES,
            ),
        ),
        (
            8,
            table(
                "Largest errors: $config",
                "By default, over 256 error units is beyond rounding; for 16-bit types, over 8.",
                Figure("Error units", largest("max_error_units", "vendor, dtype", CONFIG), "short"),
                labels=["vendor", "dtype"],
            ),
            table(
                "nondet_tol: $config",
                "The largest difference between two backward passes.",
                Figure("nondet_tol", largest("nondet_tol", "vendor, dtype", CONFIG), "sci"),
                labels=["vendor", "dtype"],
            ),
            table(
                "Findings: $config",
                "`samebits show` lists them.",
                Figure("All", f"{largest('findings', 'kind, severity', CONFIG)} > 0"),
                Figure(
                    "New",
                    f"{largest('new_findings', 'kind, severity', CONFIG)}"
                    f" and {largest('findings', 'kind, severity', CONFIG)} > 0",
                ),
                labels=["kind", "severity"],
                empty="none listed",
            ),
        ),
        (
            4,
            table(
                "Flags: $config",
                "Those that the config sets. All others are as torch has them.",
                Figure("", f"samebits_config_info{{{CONFIG}}}"),
                labels=["config"],
            ),
        ),
    ]
    variables = [
        variable("schedule", "samebits_observations"),
        variable("config", f"samebits_observations{{{SCHEDULE}}}"),
    ]
    about = "Under which configs do runs or devices give other bits, and by how much?"
    return dashboard("samebits-divergence", "samebits: divergence", about, variables, rows)
