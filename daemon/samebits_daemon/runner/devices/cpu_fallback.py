"""Makes sure that a backend's warning that it ran an op on the CPU reaches standard error.

The agent looks for it there, because that is also where torch's own threads put their warnings,
past Python. So what is left to do is to keep Python's filters from swallowing one.
"""

import os
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any


class _Announcer:
    """Stands in a filter where a pattern would, and so is shown every warning's text."""

    def __init__(self) -> None:
        self._output = os.dup(2)  # a workload may redirect its own

    def match(self, text: object) -> bool:
        if not (isinstance(text, str) and "CPU" in text and "fall" in text):
            return False
        os.write(self._output, text.encode(errors="replace") + b"\n")
        return True


def announce_fallbacks() -> None:
    """From now on, however often one comes, and though a workload silences warnings."""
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
