"""Sends jobs to runners, on this machine or over Ray."""
