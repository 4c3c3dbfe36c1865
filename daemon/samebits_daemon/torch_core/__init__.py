"""torch code that the suites and the runner share. Reproducers copy parts of it."""
