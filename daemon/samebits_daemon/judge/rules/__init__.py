"""The rules that turn observations into findings."""
