"""Describes and opens devices, sets their flags, and checks their health."""
