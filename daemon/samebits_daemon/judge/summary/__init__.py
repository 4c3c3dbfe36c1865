"""Adds up a sweep's observations and findings."""
