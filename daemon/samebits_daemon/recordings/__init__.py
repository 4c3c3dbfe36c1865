"""Records a user's command, compares two recordings, and searches for a cure."""
