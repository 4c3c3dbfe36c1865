"""Turns observations into findings. Nothing here reads a file or runs a workload."""
