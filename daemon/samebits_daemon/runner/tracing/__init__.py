"""Follows a run op by op, and keeps digests of what went in and what came out."""
