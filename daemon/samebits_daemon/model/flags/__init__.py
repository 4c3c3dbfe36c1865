"""The torch settings that a config can set. To add a flag, add a row in `table`."""
