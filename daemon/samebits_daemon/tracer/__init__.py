"""The dispatch mode that records ops, for `samebits explain` and for `samebits record`.

It runs in the user's own Python, so it imports only torch and the standard library.
"""
