"""When a schedule is stale, judged by its own pace."""

from datetime import datetime, timedelta

from samebits.records import Schedule, Sweep
from samebits_daemon.server.cron import next_after

_LONGEST_GRACE = timedelta(days=1)  # a weekly schedule is not given a second week
_AFTER_FIRING = timedelta(minutes=1)  # a sweep is created within this of its firing


def deadline(
    schedule: Schedule, fired_until: datetime, judged: Sweep | None, unjudged: Sweep | None
) -> datetime | None:
    """When its next sweep should have been judged. None if it will never fire again.

    `judged` is its newest sweep with results, and `unjudged` the first after that one. Without
    such an attempt, nothing up to `fired_until` is owed, though its cron may just have changed.
    It may miss one firing, and the next may take twice as long as `judged` did.
    """
    since = unjudged.created_at - _AFTER_FIRING if unjudged else fired_until
    took = timedelta()
    if judged and judged.finished_at:
        since, took = max(since, judged.finished_at), judged.finished_at - judged.created_at
    due = next_after(schedule.cron, schedule.timezone, since)
    if due is None:
        return None
    at_the_latest = due + _LONGEST_GRACE
    following = next_after(schedule.cron, schedule.timezone, due) or at_the_latest
    return min(following, at_the_latest) + 2 * took
