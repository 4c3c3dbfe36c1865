"""Measures and limits the runners' host memory."""
