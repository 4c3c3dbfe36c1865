"""Runs a sweep's cases: all at once, within a time budget, or after a restart."""
