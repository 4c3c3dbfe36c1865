"""When a schedule is stale, judged by its own pace."""

from datetime import datetime, timedelta

from samebits.records import Schedule
from samebits_daemon.server.cron import next_after

_LONGEST_GRACE = timedelta(days=1)  # a weekly schedule is not given a second week


def deadline(schedule: Schedule, since: datetime, took: timedelta) -> datetime | None:
    """When a sweep should have been judged, if none has been `since`. None if none is due.

    It may miss one firing, and the next may take twice as long as the last sweep `took`.
    """
    due = next_after(schedule.cron, schedule.timezone, since)
    if due is None:
        return None
    at_the_latest = due + _LONGEST_GRACE
    following = next_after(schedule.cron, schedule.timezone, due) or at_the_latest
    return min(following, at_the_latest) + 2 * took
