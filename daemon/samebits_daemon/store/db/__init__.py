"""The database connection, and what all repositories share."""
