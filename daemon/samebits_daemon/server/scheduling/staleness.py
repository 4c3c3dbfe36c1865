"""Works out when a schedule counts as stale, from how often it fires."""

from datetime import datetime, timedelta

from samebits.records import Schedule, Sweep
from samebits_daemon.server.cron import next_after

_LONGEST_GRACE = timedelta(days=1)  # a weekly schedule is not given a second week
_AFTER_FIRING = timedelta(minutes=1)  # a sweep is created within this of its firing


def deadline(
    schedule: Schedule, fired_until: datetime, judged: Sweep | None, unjudged: Sweep | None
) -> datetime | None:
    """Return when the schedule's next sweep must be judged, or None if it never fires again.

    `judged` is its newest sweep with results, and `unjudged` is the first sweep after that. If
    there is none, no firing up to `fired_until` is due, even if the cron has just changed. The
    schedule may miss one firing, and the next may take twice as long as `judged` did.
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
