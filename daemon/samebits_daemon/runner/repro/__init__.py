"""Writes a reproducer: a script that needs only torch, and its data."""
