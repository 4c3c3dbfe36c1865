"""Finds the device that disagrees with its peers."""
