"""Gives the judge the evidence that it needs, and stores its findings."""
