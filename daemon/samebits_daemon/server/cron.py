"""When a cron expression fires, in a time zone whose clocks may change."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from samebits.errors import InvalidRequestError
from samebits_daemon.model.names import unknown

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_after(cron: str, timezone: str, moment: datetime) -> datetime | None:
    """Return the first firing after `moment`, in UTC. Raises InvalidRequestError.

    When the clocks change, a repeated time fires once, and a skipped time fires at the jump. An
    expression that matches every hour keeps its usual interval instead.
    """
    zone, moment = parse_zone(timezone), moment.astimezone(UTC)
    wall = moment.astimezone(zone).replace(tzinfo=None)
    first, second = _instants(wall, zone)
    # Give cronsim naive local times. With a zone, it fires a six-field expression twice in a
    # repeated hour, and returns a time in the past when asked during that hour's second pass.
    walls = _walls(cron, wall - (second - first))
    every_hour = len(walls.hours) == 24
    repeated = None
    for wall in walls:
        first, second = _instants(wall, zone)
        if first > second:  # the clocks skip this time
            if every_hour:
                continue
            first = _jump_between(second, first, zone)
        if first > moment:
            return min(first, repeated or first)
        if every_hour and second > moment:
            repeated = repeated or second
    return repeated


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
        by_city = [z for z in zones if name.lower() in (z.lower(), z.lower().rpartition("/")[2])]
        raise unknown("time zone", name, by_city or zones) from None


def _walls(cron: str, after: datetime) -> CronSim:
    try:
        return CronSim(_NICKNAMES.get(cron.strip().lower(), cron), after)
    except (CronSimError, ValueError, TypeError) as error:
        raise InvalidRequestError(
            f"{cron!r} is no cron expression ({str(error).lower()}): give minute, hour,"
            ' day of month, month and day of week, as in "30 2 * * *"'
        ) from None


def _instants(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Convert a local time to UTC twice: with the offsets before and after a clock change."""
    before, after = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return before, after


def _jump_between(earlier: datetime, later: datetime, zone: ZoneInfo) -> datetime:
    def has_jumped(seconds: int) -> bool:
        instant = earlier + timedelta(seconds=seconds)
        return instant.astimezone(zone).utcoffset() == later.astimezone(zone).utcoffset()

    span = range(int((later - earlier).total_seconds()))
    return earlier + timedelta(seconds=bisect_left(span, True, key=has_jumped))
