"""The queries and colours that several dashboards share."""

from panels import (
    BLUE,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    TEAL,
    VERMILION,
    YELLOW,
    Figure,
    link,
)

# Grafana's default format leaves a double quote as it is, and spoils a single one.
SCHEDULE, CONFIG, DEVICE = (f"{n}=${{{n}:doublequote}}" for n in ("schedule", "config", "device"))
SCHEDULED = 'schedule!="adhoc"'
ERROR, WARNING = 'severity="error"', 'severity="warning"'

VENDORS = {"cpu": GREY, "nvidia": TEAL, "amd": ORANGE, "intel": SKY}
SEVERITIES = {"error": VERMILION, "warning": YELLOW, "info": SKY}
STATUSES = {
    **{"ok": BLUE, "refused": SKY, "unsupported": TEAL},
    **{"error": VERMILION, "crashed": PURPLE, "timeout": YELLOW, "lost": GREY},
}
STANDINGS = {
    0: ("not suspect", BLUE),
    1: ("no peer", GREY),
    2: ("not examined", GREY),
    3: ("absent", ORANGE),
    4: ("SUSPECT", VERMILION),
}
TO_DEVICE = link("samebits-device", device="__data.fields.device")


def total(metric, *matchers, by=""):
    return f"sum by ({by}) (samebits_{metric}{{{', '.join(matchers)}}})"


def ok(*matchers, by=""):
    return total("observations", *matchers, 'status="ok"', by=by)


def ok_share(*matchers, by=""):
    query = f"{ok(*matchers, by=by)} / ({total('observations', *matchers, by=by)} > 0)"
    return Figure("Ok, %", f"100 * {query}")


def found(metric, which, *matchers, by="", per=""):
    """A number of findings. It is 0 only where something ran: otherwise there is no data."""
    count = total(metric, *matchers, *which, by=", ".join(filter(None, (by, per))))
    return f"{count} > 0 or ({count} and on ({by}) {ok(*matchers, by=by)} > 0)"


def standing(matcher=""):
    """The first of STANDINGS, from the worst down, that holds for each device."""
    suspect, absent, peers, info = (
        f"max by (device) (samebits_device_{name}{{{matcher}}})"
        for name in ("suspect", "absent", "peers", "info")
    )
    return (
        f"4 * ({suspect} == 1) or 3 * {absent} or 0 * ({peers} > 0) or 1 + ({peers} == 0)"
        f" or 2 * {info}"
    )


def moment(name, query):
    return Figure(name, f"1000 * {query}", "dateTimeFromNow")
