"""Work without a daemon: the local store, and this machine or a Ray cluster as the fleet."""
