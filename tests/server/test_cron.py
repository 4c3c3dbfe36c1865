import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from samebits import InvalidRequestError
from samebits_daemon.server.cron import next_after

MINUTE = timedelta(minutes=1)
# A day on which the clocks change: by an hour, by half an hour, at midnight, and by a whole day.
CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Santiago", "2024-04-07"),
    ("America/Santiago", "2024-09-08"),
    ("Pacific/Apia", "2011-12-30"),
]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def firings(cron, zone, start, end):
    found = []
    while (start := next_after(cron, zone, start)) <= end:
        found.append(start)
    return found


def by_watching_the_clock(minutes, hours, zone, start, end):
    """Fires for each wall time when the clock first reaches or passes it."""
    found, reached = [], start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    while (start := start + MINUTE) <= end:
        wall = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        passed = [reached + MINUTE * (n + 1) for n in range((wall - reached) // MINUTE)]
        reached = max(reached, wall)
        shown = [wall] if len(hours) == 24 else passed
        if any(each.minute in minutes and each.hour in hours for each in shown):
            found.append(start)
    return found


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_any_cron_fires_as_a_clock_watcher_would(zone, day):
    chance = random.Random(zone + day)
    start, end = utc(day) - timedelta(hours=30), utc(day) + timedelta(hours=30)
    for _ in range(12):
        minutes = chance.sample([0, 1, 15, 30, 45, 59], chance.randint(1, 3))
        hours = chance.choice(
            [range(24), *[chance.sample([0, 1, 2, 3, 12, 23], n) for n in (1, 3)]]
        )
        fields = [",".join(map(str, values)) for values in (minutes, hours)]
        cron = " ".join([*chance.choice([[], ["0"]]), *fields, "* * *"])
        expected = by_watching_the_clock(minutes, hours, zone, start, end)
        assert firings(cron, zone, start, end) == expected, cron
        # A daemon may start, and ask, at any moment.
        for _ in range(100):
            moment = start + (expected[-1] - start) * chance.random()
            assert next_after(cron, zone, moment) == min(e for e in expected if e > moment), cron


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 2 * * *", "2026-10-25", ["00:30"]),
        ("0 30 2 * * *", "2026-10-25", ["00:30"]),
        ("30 2 * * *", "2026-03-29", ["01:00"]),
        ("*/20 2 * * *", "2026-03-29", ["01:00"]),
        ("@hourly", "2026-10-25", ["01:00", "02:00", "03:00"]),
    ],
)
def test_the_repeated_hour_fires_once_and_the_skipped_one_fires_too(cron, day, times):
    found = firings(cron, "Europe/Berlin", utc(day), utc(f"{day} 03:00"))
    assert [f"{each:%H:%M}" for each in found] == times


def test_a_day_that_never_comes():
    assert next_after("0 0 */31 2 MON#5", "UTC", utc("2026-01-01")) is None


@pytest.mark.parametrize("cron", ["", "nightly", "61 * * * *", "* * * *", "0 0 30 2 *", "@reboot"])
def test_a_bad_cron_is_named(cron):
    with pytest.raises(InvalidRequestError, match="is no cron expression"):
        next_after(cron, "UTC", utc("2026-01-01"))
