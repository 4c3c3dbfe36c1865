"""The gRPC service. proto/samebits/v1/service.proto describes each call."""
