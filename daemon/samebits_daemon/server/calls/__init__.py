"""The gRPC calls, by topic. proto/samebits/v1/service.proto says what each does."""
