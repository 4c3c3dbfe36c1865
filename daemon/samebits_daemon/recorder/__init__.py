"""The part of `samebits record` and `samebits capture` that runs inside the user's job.

The job may use another Python, from 3.10 on. So this package imports only the standard library
and, once the job itself has imported it, torch.
"""
