"""The exceptions that checks tell apart from a workload's own."""

import torch

# A failing device raises these. They never mean that the workload does not support something.
DEVICE_ERRORS = (torch.AcceleratorError, torch.OutOfMemoryError)


class UnsupportedError(Exception):
    """The check cannot be made on this case or device. The message is the whole reason."""
