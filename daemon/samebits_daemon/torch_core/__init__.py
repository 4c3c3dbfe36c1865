"""torch code that the suites, the runner and reproducers share.

A reproducer copies definitions out of these modules, and must run with torch alone. So they import
only torch, the standard library, each other, and the names and numbers in `model.outputs` and
`model.dtypes`. The exceptions are `failures`, `packing` and `values`, which no reproducer uses.
"""
