"""Makes sure that a backend's warning that it ran an op on the CPU reaches standard error.

The agent looks for it there, because torch's own threads write their warnings there and bypass
Python. This module only stops Python's warning filters from hiding one.
"""

import os
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any


class _Announcer:
    """Takes the place of a pattern in a warning filter, and so sees every warning's text."""

    def __init__(self) -> None:
        self._output = os.dup(2)  # a workload may redirect its own

    def match(self, text: object) -> bool:
        if not (isinstance(text, str) and "CPU" in text and "fall" in text):
            return False
        os.write(self._output, text.encode(errors="replace") + b"\n")
        return True


def announce_fallbacks() -> None:
    """Prints every such warning from now on, even if it repeats or a workload silences it."""
    ours = ("ignore", _Announcer(), Warning, None, 0)

    def put_first() -> None:
        filters: Any = warnings.filters
        filters[:] = [ours, *(each for each in filters if each is not ours)]

    def then_put_first(change: Callable[..., None]) -> Callable[..., None]:
        @wraps(change)
        def changed(*args: Any, **kwargs: Any) -> None:
            change(*args, **kwargs)
            put_first()

        return changed

    for name in ("simplefilter", "filterwarnings", "resetwarnings"):
        setattr(warnings, name, then_put_first(getattr(warnings, name)))
    put_first()
