"""One class for each kind of stored record, all over one database."""
