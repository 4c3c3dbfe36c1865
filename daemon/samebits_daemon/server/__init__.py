"""The daemon: its settings, its queue of sweeps, the gRPC service and the metrics."""
