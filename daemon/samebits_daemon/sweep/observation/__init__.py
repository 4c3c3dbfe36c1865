"""Runs checks on devices, and records the observations."""
