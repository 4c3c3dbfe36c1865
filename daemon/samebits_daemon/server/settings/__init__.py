"""The daemon's settings file."""

from samebits_daemon.server.settings.reading import read_settings, with_options
from samebits_daemon.server.settings.schedules import ScheduleSettings
from samebits_daemon.server.settings.tables import Settings

__all__ = ["ScheduleSettings", "Settings", "read_settings", "with_options"]
