"""Saves the distinct ops of one step, for `samebits capture`."""
