"""torch's switches. To add a flag, add a row in `table`."""
