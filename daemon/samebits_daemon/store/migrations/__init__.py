"""The schema's history, for alembic. Revisions are numbered, and a released one never changes."""
