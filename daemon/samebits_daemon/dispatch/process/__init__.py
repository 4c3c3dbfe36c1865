"""Starts runner processes, talks to them, and cleans up after them."""
