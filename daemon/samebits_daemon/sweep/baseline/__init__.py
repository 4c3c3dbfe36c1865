"""Compares a sweep with an earlier one, and marks its new findings."""
