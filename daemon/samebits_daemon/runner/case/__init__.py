"""Freezes a case's inputs, and prepares it to run."""
