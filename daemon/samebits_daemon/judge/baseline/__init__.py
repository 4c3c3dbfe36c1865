"""Compares the results and findings of two sweeps."""
