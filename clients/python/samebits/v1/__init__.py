"""Stubs of the gRPC API, written by proto/generate."""
