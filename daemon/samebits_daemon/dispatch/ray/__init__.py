"""A Ray cluster as a fleet. Only this package imports Ray."""
