"""Tolerances that are fitted to measured runs, and then checked on fresh ones."""

from samebits_daemon.inquiry.tolerances.fitting import measure_tolerances

__all__ = ["measure_tolerances"]
