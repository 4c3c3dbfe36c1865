"""Everything behind the `samebits` command. Not a public API: programs use `samebits`."""
