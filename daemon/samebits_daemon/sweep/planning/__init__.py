"""Decides what a sweep runs: its suites, devices, configs and cases."""
