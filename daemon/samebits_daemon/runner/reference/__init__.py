"""The float64 reference, and how far rounding can move it."""
