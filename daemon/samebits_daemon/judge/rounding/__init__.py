"""The rounding rule, which decides whether a difference is rounding or a fault."""
