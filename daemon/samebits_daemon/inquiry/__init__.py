"""Runs a finished sweep's cases again, to get from a finding to a fix."""
