"""Compares two traces: pairs their ops, and finds where a difference begins and how it grows.

`samebits explain`, `trace` and `diff` all use it.
"""
