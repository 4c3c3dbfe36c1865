"""Sweeps inside users' own tests, for `samebits.check` and the pytest plugin."""
