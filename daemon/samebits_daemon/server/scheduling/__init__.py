"""Starts scheduled sweeps, and runs sweeps one at a time."""
