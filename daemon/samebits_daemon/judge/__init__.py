"""Observations in, findings out. Nothing here reads a file or runs a workload."""
